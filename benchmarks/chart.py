"""Draws the streams table."""

import numpy as np
from matplotlib.figure import Figure

SERIES = {
    "baseline": ("one element a thread, as OCCA maps it", "#a9afb7"),
    "CUB": ("CUB DeviceTransform", "#5b6572"),
    "okl_py": ("okl_py, from the same source", "#1f77d0"),
}


def draw(table, path):
    rows = [dict(zip(table.columns, row, strict=True)) for row in table.rows]
    streams = ("fill", "scale", "triad")
    figure = Figure(figsize=(10, 3.4), layout="constrained")
    for stream, axes in zip(streams, figure.subplots(1, len(streams), sharey=True), strict=True):
        chosen = [row for row in rows if row["stream"] == stream]
        places = np.arange(len(chosen))
        for offset, (column, (label, colour)) in enumerate(SERIES.items(), -1):
            axes.bar(places + 0.27 * offset, [row[column] for row in chosen], 0.25, label=label, color=colour)
        axes.axhline(
            max(row["device copy"] for row in rows), color="#222", linewidth=0.8, linestyle="--", label="device copy"
        )
        axes.set_xticks(places, [row["type"] for row in chosen])
        axes.set_title(stream)
        axes.spines[["top", "right"]].set_visible(False)
    figure.legend(*axes.get_legend_handles_labels(), loc="outside lower center", ncols=4, frameon=False)
    figure.suptitle(table.title)
    figure.savefig(path, dpi=130)
