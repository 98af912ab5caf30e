"""Settings, the default folder, and the installation id."""

#: Stands for the installation where no id could be had. Sweeps leave these objects alone.
UNCLAIMED = "unclaimed"
