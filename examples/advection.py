"""A discontinuous-Galerkin operator whose loop runs on FP64 tensor cores where there are some, with no annotation."""

from itertools import product
from pathlib import Path

import numpy as np

import okl_py as okl

DEGREE = 4
powers = np.array([each for each in product(range(DEGREE + 1), repeat=3) if sum(each) <= DEGREE])
nodes = powers / DEGREE


def monomials(powers):
    return (nodes[:, None] ** np.maximum(powers, 0)).prod(axis=2)


# D[axis, m, n] is what the value at node m adds to the derivative at node n.
slopes = [powers[:, axis] * monomials(powers - step) for axis, step in enumerate(np.eye(3, dtype=int))]
D = np.array([np.linalg.solve(monomials(powers).T, slope.T) for slope in slopes])

device = okl.Device()
elements = 200_000 if device.mode == "CUDA" else 2_000
speeds, gradients = np.random.default_rng(0).normal(size=(2, elements, 3))
u = (gradients @ nodes.T) ** 2
exact = -2 * (gradients @ nodes.T) * (speeds * gradients).sum(axis=1, keepdims=True)
arguments = elements, *map(device.malloc, (D, speeds, u)), device.malloc(u.size, np.float64)

path, defines = Path(__file__).with_name("advection.okl"), {"NODES": len(nodes)}
for label, props in (
    ("as written", {"optimize": False}),
    ("no tensor cores", {"tensor_cores": False}),
    ("default", {}),
):
    advect = device.buildKernel(path, "advect", {"defines": defines, **props})
    advect(*arguments)
    advect.finish_tuning()  # It builds faster variants for that size, which the next launches try.
    for _ in range(80):
        advect(*arguments)
        device.finish()
    np.testing.assert_allclose(arguments[-1].to_ndarray().reshape(u.shape), exact, atol=1e-9)
    start = device.tag_stream()
    for _ in range(20):
        advect(*arguments)
    seconds = device.time_between(start, device.tag_stream()) / 20
    print(f"{label:16} on {device.mode} matches NumPy, in {seconds * 1e6:.0f} microseconds")
