"""Draws the headline rates."""

from pathlib import Path

from matplotlib.figure import Figure

OURS = ("seqio engine", "native engine", "prepared corpus")


def draw(rates: dict[str, float], path: Path) -> None:
    names = sorted(rates, key=rates.__getitem__)
    figure = Figure(figsize=(7.5, 3.2), layout="constrained")
    axes = figure.subplots()
    colours = ["#1f6fb2" if name in OURS else "#b0b4b8" for name in names]
    bars = axes.barh(names, [rates[name] for name in names], color=colours, log=True)
    ratios = (rates[name] / rates["stock seqio"] for name in names)
    axes.bar_label(bars, [f"{ratio:.{int(ratio < 10)}f}x" for ratio in ratios], padding=3)
    axes.set_xlabel("million source tokens a second on one core (log scale)")
    axes.spines[["top", "right"]].set_visible(False)
    axes.margins(x=0.1)
    figure.savefig(path, dpi=110)
