// The page needs no script when it stands alone. In Airflow's frame, this makes it fit in.
if (window.frameElement) {
  const airflow = window.parent.document;
  const page = document.documentElement;
  const followTheme = () => {
    page.className = airflow.documentElement.classList.contains("dark") ? "framed dark" : "framed light";
  };
  followTheme();
  new MutationObserver(followTheme).observe(airflow.documentElement, { attributeFilter: ["class"] });

  // Airflow 3.1 does not let a plugin's frame save files, so there the page around it follows the link.
  if (!window.frameElement.sandbox.contains("allow-downloads")) {
    document.addEventListener("click", (event) => {
      const link = event.target.closest("a.download");
      if (link) {
        event.preventDefault();
        Object.assign(airflow.createElement("a"), { href: link.href, download: "" }).click();
      }
    });
  }
}
