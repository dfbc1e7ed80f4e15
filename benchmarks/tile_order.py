"""Runs the compiler's own tile mapping without a GPU, and draws it: python -m benchmarks.tile_order PICTURE"""

import sys
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from okl_py import pipeline
from okl_py.backends.dialects.cuda import Cuda
from okl_py.backends.launchers.python.printer import python_launchers
from okl_py.config.options import Options
from okl_py.diagnostics import Source
from okl_py.passes.compilation import Compilation
from okl_py.plan import CompiledKernel
from okl_py.translation.program import read_program
from okl_py.tree import build, walk
from okl_py.tree import nodes as n
from okl_py.tree.types import INT, VOID

SOURCE = """@kernel void k(const int x, const int y, const int z) {
  for (int c = 0; c < Z; ++c; @outer) for (int b = 0; b < Y; ++b; @outer) for (int a = 0; a < X; ++a; @outer)
    for (int t = 0; t < 1; ++t; @inner) printf("", a, b, c);
}"""


class Visit(NamedTuple):
    block: tuple
    tile: tuple


def _as_python(kernel, function, **names):
    text, (name,) = python_launchers([replace(kernel, host=function)])
    exec(text.replace("okl.printf", "record"), names)
    return names[name]


def visits(shape, props, constant=False, resident=4, grid_limit=None):
    """Each tile that the CUDA kernel visits, block by block. Its body is run as Python, as host code is."""
    options = Options.parse(
        {**props, "optimize": False, "defines": dict(zip("XYZ", shape if constant else "xyz", strict=True))}, "CUDA"
    )
    dialect = Cuda()
    target = replace(dialect.target, grid_limits=(grid_limit,) * 3) if grid_limit else dialect.target
    (written,) = read_program(Source("k.okl", SOURCE), dialect, options)[0].kernels
    (kernel,) = pipeline.run(Compilation((CompiledKernel(written),), options, target)).kernels
    hardware = {
        (name, axis): n.Symbol(name, INT)
        for name in ("thread_index", "block_index", "grid_extent")
        for axis in range(3)
    }

    def as_parameter(node):
        is_hardware = isinstance(node, n.Builtin) and (node.name, 0) in hardware
        return build.variable(hardware[node.name, node.arguments[0].value]) if is_hardware else None

    (device,), tiles, found = kernel.device_kernels, [], []
    function = n.Function(
        "block", VOID, (*hardware.values(), *device.parameters), body=walk.rewrite_body(device.body, as_parameter)
    )
    run_block = _as_python(kernel, function, record=lambda _, *tile: tiles.append(tile))
    for _, grid, _, arguments in _as_python(kernel, kernel.host, resident=lambda *_: resident)(*shape):
        assert not np.mod(grid, kernel.plans[0].schedule.cluster).any() and max(grid) <= max(target.grid_limits)
        for z, y, x in np.ndindex(grid[::-1]):
            run_block(0, 0, 0, x, y, z, *grid, *arguments)
            found += [Visit((x, y, z), tile) for tile in tiles]
            tiles.clear()
    return found


def draw(path):
    from matplotlib.figure import Figure

    panels = {
        "plain": {},
        "@swizzle(4)": {"swizzle": 4},
        '@swizzle(2) @raster("x") @cluster(2, 2)': {"swizzle": 2, "raster": "x", "cluster": [2, 2]},
    }
    figure = Figure(figsize=(11, 3), layout="constrained")
    for (title, props), axes in zip(panels.items(), figure.subplots(1, len(panels)), strict=True):
        order, (width, height, *_) = np.zeros((8, 12), int), (*props.get("cluster", ()), 1, 1)
        found = visits((12, 8, 1), props)
        if "cluster" in props:  # The hardware starts a cluster's blocks together.
            found.sort(key=lambda visit: visit.block[0] // width)
        for at, (_, (x, y, _)) in enumerate(found):
            order[y, x] = at // (width * height)
            axes.text(x, y, order[y, x], ha="center", va="center", size=7)
        axes.imshow(order, cmap="Blues", vmax=1.7 * order.max())
        axes.set(title=title, xlabel="x", ylabel="y", xticks=[], yticks=[])
    figure.savefig(path, dpi=130)


if __name__ == "__main__":
    draw(sys.argv[1])
