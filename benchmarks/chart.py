"""Draws the README's chart."""

from pathlib import Path

import matplotlib
from matplotlib.figure import Figure

from benchmarks.report import SUBJECT, Medians

PANELS = {
    "backlog": ("No-op jobs worked a second", "jobs/s"),
    "many-kinds": ("With 20 kinds on 5 queues", "jobs/s"),
    "network": ("With 2 ms of network delay", "jobs/s"),
    "bulk-insert": ("Jobs inserted a second, in bulk", "inserts/s"),
}
NAMES = {"pgqueuer": "PgQueuer", "graphile-worker": "graphile-worker", SUBJECT: SUBJECT}


def draw(measured: dict[str, Medians], path: Path) -> None:
    panels = [name for name in PANELS if name in measured]
    figure = Figure(figsize=(9, 3.8), layout="constrained")
    for place, name in enumerate(panels, 1):
        title, unit = PANELS[name]
        systems = measured[name].keys() - {"released"}
        rates = sorted((measured[name][system][unit], system) for system in systems)
        axes = figure.add_subplot(2, 2, place, frameon=False, xticks=[])
        bars = axes.barh(
            [NAMES.get(system, system.title()) for _, system in rates],
            [rate for rate, _ in rates],
            color=["#4f46e5" if system == SUBJECT else "#a8aebb" for _, system in rates],
        )
        axes.bar_label(bars, fmt="{:,.0f}", padding=4)
        axes.set_title(title, loc="left", fontsize=11, fontweight="bold")
        axes.tick_params(left=False)
        axes.margins(x=0.2)
    with matplotlib.rc_context({"svg.hashsalt": SUBJECT}):
        figure.savefig(path, metadata={"Date": None})
