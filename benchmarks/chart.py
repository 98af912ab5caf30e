"""The chart of docs/performance.md."""

_COLOURS = ("#1f6fb2", "#e08a1e", "#5c9e6e")


def draw(speedups, file):
    """``speedups`` maps a store and a value's name to how many times faster than common.io we are."""
    from matplotlib.figure import Figure

    stores, names = (list(dict.fromkeys(part)) for part in zip(*speedups, strict=True))
    axes = Figure(figsize=(8, 4.2), layout="constrained").subplots()
    height = 0.8 / len(stores)
    for number, (store, colour) in enumerate(zip(stores, _COLOURS, strict=False)):
        places = [row + number * height for row in range(len(names))]
        bars = axes.barh(places, [speedups[store, name] for name in names], height, label=store, color=colour)
        axes.bar_label(bars, fmt="%.1f×", padding=3, fontsize=9)
    axes.set_yticks([row + 0.4 - height / 2 for row in range(len(names))], names)
    axes.invert_yaxis()
    axes.axvline(1, color="#444", linewidth=1)
    axes.set_xlabel("Times faster than common.io, push plus pull")
    axes.spines[["top", "right"]].set_visible(False)
    axes.margins(x=0.08)
    axes.legend(frameon=False)
    axes.figure.savefig(file, dpi=110)
