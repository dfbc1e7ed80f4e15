"""Fits a field of wave speeds to what a row of receivers has recorded. No derivative is written by hand."""

from pathlib import Path

import numpy as np

import okl_py as okl

N, STEPS, ROW = 32, 60, 26
device = okl.Device()
module = device.buildModule(Path(__file__).with_suffix(".okl"))
leap_back, compare_back = okl.adjoint(module.leap), okl.adjoint(module.compare, wrt="u")


def bump(x, y, width):
    rows, columns = np.indices((N, N)) / N
    return np.pad(np.exp(-((columns - x) ** 2 + (rows - y) ** 2) / width**2)[1:-1, 1:-1], 1)


def simulate(speed):
    """The wave at every step, since the way back needs them all."""
    u = device.zeros((STEPS, N, N))
    u[:2] = bump(0.5, 0.2, 0.06)
    for t in range(2, STEPS):
        module.leap(N, N, speed, u[t - 2], u[t - 1], u[t])
    return u


def misfit_and_gradient(speed):
    speed, misfit = device.array(speed), device.zeros(1)
    u = simulate(speed)
    for t in range(STEPS):
        module.compare(N, N, ROW, u[t], observed[t], misfit)
    # Each call above has its adjoint below, in the opposite order, with the same arguments and then their gradients.
    grad_speed, grad_u, grad_misfit = device.zeros((N, N)), device.zeros(u.shape), device.array([1.0])
    for t in reversed(range(STEPS)):
        compare_back(N, N, ROW, u[t], observed[t], misfit, grad_u[t], grad_misfit)
    for t in reversed(range(2, STEPS)):
        leap_back(N, N, speed, u[t - 2], u[t - 1], u[t], grad_speed, grad_u[t - 2], grad_u[t - 1], grad_u[t])
    return misfit.item(), grad_speed.to_ndarray()


def misfit_in_numpy(speed):
    prev = u = bump(0.5, 0.2, 0.06).astype(speed.dtype)
    total = 0
    for recorded in observed.to_ndarray()[2:, ROW]:
        lap = u[:-2, 1:-1] + u[2:, 1:-1] + u[1:-1, :-2] + u[1:-1, 2:] - 4 * u[1:-1, 1:-1]
        prev, u = u, np.pad((2 * u - prev)[1:-1, 1:-1] + speed[1:-1, 1:-1] ** 2 * lap, 1)
        total += ((u[ROW] - recorded) ** 2).sum()
    return total


observed = simulate(device.array(0.5 + 0.08 * bump(0.5, 0.5, 0.2)))
speed, direction = np.full((N, N), 0.5), np.random.default_rng(0).normal(size=(N, N))
first, gradient = misfit_and_gradient(speed)
slope = misfit_in_numpy(speed + 1e-20j * direction).imag / 1e-20  # A complex step gives an exact derivative.
np.testing.assert_allclose((gradient * direction).sum(), slope, rtol=1e-9)
print(f"the gradient on {device.mode} matches NumPy")

misfit = first
for _ in range(12):
    speed -= misfit / (gradient**2).sum() * gradient  # Polyak's step, for a misfit whose least value is zero.
    misfit, gradient = misfit_and_gradient(speed)
print(f"the misfit has gone from {first:.2g} to {misfit:.2g}, and the highest speed from 0.5 to {speed.max():.3f}")
assert misfit < first / 100
