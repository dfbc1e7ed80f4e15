"""nekRS's hottest operator on one core: each of its OKL versions beside the C that it keeps for CPUs."""

import warnings
from functools import partial

import numpy as np

import okl_py as okl
from benchmarks import settling
from benchmarks.harness import Table, check
from benchmarks.production import race

KERNEL = "ellipticPartialAxCoeffHex3D"
POINTS, ELEMENTS, FACTORS = 8, 256, 7
"""The points along an edge at order 7, the elements of the mesh, and the geometric factors at each point."""
VERSIONS = 0, 1, 2, 4, 5, 6
"""nekRS does not try version 3, and version 7 needs further defines."""


def _defines(real):
    factors = {f"p_{name}ID": at for at, name in enumerate(("G00", "G01", "G11", "G12", "G02", "G22", "GWJ"))}
    sizes = {"p_N": POINTS - 1, "p_Nq": POINTS, "p_Np": POINTS**3, "p_Nggeo": FACTORS}
    return factors | sizes | {"dfloat": real, "dlong": "int", "p_lambda": 1}


def _arguments(dtype):
    random, nodes = np.random.default_rng(0), ELEMENTS * POINTS**3
    derivative = random.random((POINTS, POINTS))
    arrays = random.random(FACTORS * nodes), derivative, derivative.T, *random.random((4, nodes))
    return ELEMENTS, nodes, 0, np.arange(ELEMENTS, dtype="i"), *(np.ascontiguousarray(each, dtype) for each in arrays)


def run(options):
    warnings.simplefilter("ignore", okl.OklWarning)
    device, source = okl.Device("Serial"), options.nekrs / "kernels/elliptic" / KERNEL
    columns = ["type", "version", "microseconds", "its C", "speed to its C"]
    table = Table(f"nekRS's {KERNEL} on one core of {device.name}", columns)
    for real, dtype in (("double", "d"), ("float", "f")):
        defines, values = _defines(real), _arguments(dtype)
        native = {"okl/enabled": False, "defines": defines | {"p_knl": 0}, "headers": ["#define FUNC(name) name"]}
        launches = [partial(device.buildKernel(source.with_suffix(".c"), f"{KERNEL}_v0", native), *values)]
        launches[0]()
        result, expected = values[-1], values[-1].copy()
        for version in VERSIONS:
            props = {"defines": defines | {"p_knl": version}}
            kernel = device.buildKernel(source.with_suffix(".okl"), f"{KERNEL}_v{version}", props)
            launches.append(partial(kernel, *values))
            if problem := settling.settle(kernel, launches[-1]):
                raise SystemExit(f"{kernel.name}: {problem}")
            result.fill(0)
            launches[-1]()
            check(kernel.name, result, expected)
        theirs, *ours = race(device, launches, warm_up=2)
        for version, seconds in zip(VERSIONS, ours, strict=True):
            table.add(real, version, seconds * 1e6, theirs * 1e6, theirs / seconds)
    return [table]
