"""Draws the JSON file of the production suite: python -m benchmarks.production_chart RESULTS PICTURE"""

import json
import statistics
import sys
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.patches import Patch

FAMILIES = {"tet": ("Tetrahedra", "Tet3D"), "hex": ("Hexahedra", "Hex3D"), "tri": ("Triangles", "Tri2D")}
FASTER, SLOWER, REASSOCIATED = "#1f77d0", "#d62728", "#222"
TICKS = (0.25, 0.5, 0.7, 0.8, 1, 1.25, 1.5, 2, 3, 4, 6, 8, 12)


def ratios(report, props):
    """By family and name, the speed to OCCA's of each kernel that was built with these properties and was right."""
    found = {family: {} for family in FAMILIES}
    for record in report["kernels"] if props in report["properties"] else ():
        if record["results"] and (ratio := record["results"][report["properties"].index(props)].get("ratio")):
            found[record["family"]][record["name"]] = ratio
    return found


def _panel(axes, family, listed, default, reassociated):
    title, suffix = FAMILIES[family]
    names = sorted(listed, key=lambda name: default.get(name, 0))
    for row, name in enumerate(names):
        ratio, other = default.get(name), reassociated.get(name)
        is_slower = ratio is None or round(ratio, 2) < 1
        if ratio:
            axes.barh(row, ratio - 1, 0.72, left=1, color=SLOWER if is_slower else FASTER)
        if other:
            axes.plot(other, row, "D", markersize=3.2, color=REASSOCIATED)
        figure = f"{ratio:.2f}" if ratio else "no result"
        style = {"color": SLOWER, "weight": "bold"} if is_slower else {"color": "#444"}
        beside = axes.get_yaxis_transform()
        axes.text(1.01, row, figure, transform=beside, va="center", size=7, **style)
        axes.text(-0.01, row, name.removesuffix(suffix), transform=beside, ha="right", va="center", size=7, **style)
    means = [
        f"{statistics.geometric_mean(found.values()):.2f}{words}"
        for found, words in ((default, ""), (reassociated, " with reassociate"))
        if found
    ]
    axes.set_title(f"{title}: {len(names)} kernels\ngeometric mean {'; '.join(means)}", size=10)
    axes.axvline(1, color="#222", linewidth=0.9)
    axes.set(yticks=[], ylim=(-0.8, len(names) - 0.2), xlabel="speed to OCCA's", axisbelow=True)
    axes.grid(axis="x", color="#e4e4e4")
    axes.spines[["top", "right", "left"]].set_visible(False)


def draw(report, path):
    default, reassociated = ratios(report, {}), ratios(report, {"reassociate": True})
    families = [family for family in FAMILIES if default[family]]
    if not families:
        raise SystemExit("the file has no times for the default properties")
    every = np.array([ratio for found in (*default.values(), *reassociated.values()) for ratio in found.values()])
    figure = Figure(figsize=(max(10, 4.5 * len(families)), 7.2), layout="constrained")
    for family, axes in zip(families, figure.subplots(1, len(families), squeeze=False)[0], strict=True):
        listed = [record["name"] for record in report["kernels"] if record["family"] == family and record["results"]]
        _panel(axes, family, listed, default[family], reassociated[family])
        axes.set_xscale("log")
        axes.set_xticks(TICKS, [f"{tick:g}" for tick in TICKS], size=8)
        axes.minorticks_off()
        axes.set_xlim(min(0.9, every.min()) / 1.04, max(1.1, every.max()) * 1.05)
    handles = [Patch(color=FASTER, label="okl_py, same source"), Patch(color=SLOWER, label="slower than OCCA")]
    if any(reassociated.values()):
        handles.append(
            Line2D([], [], marker="D", markersize=4, linestyle="", color=REASSOCIATED, label="with reassociate")
        )
    handles.append(Line2D([], [], color="#222", linewidth=0.9, label=f"{report['baseline']}, compiled by nvcc"))
    figure.legend(handles=handles, loc="outside lower center", ncols=len(handles), frameon=False, fontsize=9)
    figure.suptitle(f"libParanumal's kernels, unedited, on {report['device']}")
    figure.savefig(path, dpi=130)


if __name__ == "__main__":
    draw(json.loads(Path(sys.argv[1]).read_text()), sys.argv[2])
