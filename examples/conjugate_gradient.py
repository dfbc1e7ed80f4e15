"""Conjugate gradients in one call. Nothing comes back to the host until the solution does."""

from pathlib import Path

import numpy as np

import okl_py as okl

SIDE, STEPS = 48, 200

device = okl.Device()
solve = device.buildKernel(Path(__file__).with_name("conjugate_gradient.okl"), "solve")

b = np.random.default_rng(0).standard_normal((SIDE, SIDE))
x, r, p, Ap = (device.malloc(np.zeros_like(b)) for _ in range(4))
squares, curvatures = device.malloc(np.zeros(STEPS + 1)), device.malloc(np.zeros(STEPS))
solve(SIDE, STEPS, device.malloc(b), x, r, p, Ap, squares, curvatures)

u = np.pad(x.to_ndarray().reshape(SIDE, SIDE), 1)
np.testing.assert_allclose(4 * u[1:-1, 1:-1] - u[:-2, 1:-1] - u[2:, 1:-1] - u[1:-1, :-2] - u[1:-1, 2:], b, atol=1e-9)
norms = np.sqrt(squares.to_ndarray())
print(f"the residual fell from {norms[0]:.1f} to {norms[-1]:.0e} on {device.mode}, and A x matches NumPy's b")
