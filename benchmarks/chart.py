"""The chart of Slope's time over its peers', as SVG."""

from __future__ import annotations

import io
import math

from ratios import HEADLINES
from results import Results

COLOURS = {"halide": "#0072b2", "iree": "#e69f00"}


def draw(measured: Results) -> str:
    """A pair of bars for each headline, from a ratio of 1."""
    import matplotlib
    from matplotlib.figure import Figure

    rows = [row for row in HEADLINES if any(row.measured(measured, b) for b in COLOURS)]
    figure = Figure((7.2, 1.1 + 0.4 * len(rows)), layout="constrained")
    axes, drawn, legend = figure.subplots(), [0.5, 2.0], {}
    for place, row in enumerate(rows):
        for y, (backend, colour) in zip((place - 0.2, place + 0.2), COLOURS.items(), strict=True):
            if not (worst := row.measured(measured, backend)):
                continue
            drawn.append(worst)
            legend[backend] = axes.barh(y, worst - 1, 0.36, left=1, color=colour)
            axes.text(1.01, y, f"{worst:.2f}", transform=axes.get_yaxis_transform(), va="center")
    low, high = math.floor(math.log2(min(drawn))), math.ceil(math.log2(max(drawn)))
    ticks = [2.0**power for power in range(low, high + 1)]
    axes.set(xscale="log", xlim=(ticks[0], ticks[-1]), ylim=(len(rows) - 0.4, -0.6))
    axes.set_xticks(ticks, [f"{tick:g}" for tick in ticks])
    axes.set_yticks(range(len(rows)), [f"{row.title} / {row.peer}" for row in rows])
    axes.set_xlabel("Slope's time over the peer's: left of 1 is faster")
    axes.minorticks_off()
    axes.tick_params(left=False)
    axes.axvline(1, color="black", linewidth=0.6)
    axes.spines[["left", "right", "top"]].set_visible(False)
    names = sorted(legend)
    figure.legend(
        [legend[n] for n in names], names, loc="outside upper right", ncols=3, frameon=False
    )
    # Text stays text, and the same measurements give the same file.
    with matplotlib.rc_context({"svg.fonttype": "none", "svg.hashsalt": "slope"}):
        unsigned = dict.fromkeys(["Date", "Creator", "Format", "Type"])
        figure.savefig(text := io.StringIO(), format="svg", metadata=unsigned)
    return text.getvalue()
