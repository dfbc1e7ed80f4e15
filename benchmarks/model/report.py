"""The table that the collector and the fitter both print."""

import statistics

from benchmarks.harness import Table


def speed_table(title, speeds):
    """`speeds` pairs each kernel with its speed for each way to choose. A cell has the geometric mean and the least."""
    ways = list(speeds[0][1]) if speeds else []
    table = Table(title, ["family", "kernels", *ways])
    for family in sorted({kernel.family for kernel, _ in speeds}):
        rows = [each for kernel, each in speeds if kernel.family == family]
        columns = [[row[way] for row in rows] for way in ways]
        table.add(family, len(rows), *(f"{statistics.geometric_mean(each):.2f} ({min(each):.2f})" for each in columns))
    return table
