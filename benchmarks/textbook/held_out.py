"""The data and right answers of kernels/held_out.okl. Those kernels show whether the optimiser's gains carry over."""

import itertools

import numpy as np

from benchmarks.textbook.case import Case, Problem, noise

_DOUBLE_TOLERANCE = 1e-12


def _doubles(xp, *shape, seed=0):
    return noise(xp, *shape, dtype=float, seed=seed)


def _shifted(u, rim, *offset):
    """The part of an array within its rim, moved by an offset."""
    return u[tuple(slice(rim + d, size - rim + d) for size, d in zip(u.shape, offset, strict=True))]


def _star(u, rim, reach):
    """The sum of the neighbours that lie so far away along each axis."""
    axes = range(u.ndim)
    return sum(_shifted(u, rim, *(d if a == axis else 0 for a in axes)) for axis in axes for d in (-reach, reach))


def heat5(xp, is_large):
    (ny, nx), rate = (6002, 8002) if is_large else (21, 38), 0.2
    u = _doubles(xp, ny, nx)
    v, right = xp.zeros_like(u), xp.zeros_like(u)
    right[1:-1, 1:-1] = u[1:-1, 1:-1] * (1 - 4 * rate) + rate * _star(u, 1, 1)
    return Problem((nx, ny, rate, u, v), v, right, tolerance=_DOUBLE_TOLERANCE, bytes=2 * u.nbytes)


def jacobi9(xp, is_large):
    n, h2 = 6145 if is_large else 37, 0.01
    f, u = _doubles(xp, n, n), _doubles(xp, n, n, seed=1)
    v, right = xp.zeros_like(u), u.copy()
    corners = sum(_shifted(u, 1, *offset) for offset in itertools.product((-1, 1), repeat=2))
    right[1:-1, 1:-1] = (4 * _star(u, 1, 1) + corners - 6 * h2 * f[1:-1, 1:-1]) / 20
    return Problem((n, n, h2, f, u, v), v, right, tolerance=_DOUBLE_TOLERANCE, bytes=3 * u.nbytes)


def laplace13(xp, is_large):
    (nz, ny, nx), scale = (360, 400, 480) if is_large else (7, 10, 19), 1 / 12
    u, lap = noise(xp, nz + 4, ny + 4, nx + 4), xp.zeros((nz, ny, nx), np.float32)
    right = scale * (16 * _star(u, 2, 1) - _star(u, 2, 2) - 90 * _shifted(u, 2, 0, 0, 0))
    return Problem((nx, ny, nz, scale, u, lap), lap, right, bytes=u.nbytes + lap.nbytes)


def batched(xp, is_large):
    batches, n = (500, 200) if is_large else (3, 21)
    A, B = (_doubles(xp, batches, n, n, seed=seed) for seed in range(2))
    C = xp.zeros_like(A)
    right = B @ A  # To NumPy, a matrix that is stored by columns is its transpose.
    cost = {"bytes": 3 * A.nbytes, "flops": 2 * batches * n**3}
    return Problem((batches, n, A, B, C), C, right, tolerance=_DOUBLE_TOLERANCE, **cost)


def layer(xp, is_large):
    samples, outputs, inputs = (5000, 1536, 784) if is_large else (35, 18, 23)
    x, W, bias = noise(xp, samples, inputs), noise(xp, outputs, inputs, seed=1) - 0.5, noise(xp, outputs, seed=2)
    y, right = xp.zeros((samples, outputs), np.float32), xp.maximum(x @ W.T + bias, 0)
    return Problem((samples, outputs, inputs, x, W, bias, y), y, right, flops=2 * samples * outputs * inputs)


def min_plus(xp, is_large):
    n, checked = (2500, np.s_[::357]) if is_large else (41, np.s_[:])
    d = noise(xp, n, n)
    shorter, right = xp.zeros_like(d), xp.minimum(d[checked], (d[checked][:, :, None] + d).min(1))
    flops = 2 * 2 * n**3  # A term takes two instructions, and each counts as a multiply-add.
    return Problem((n, d, shorter), shorter, right, checked, tolerance=0, flops=flops)


def distances(xp, is_large):
    (m, n, features), checked = ((6000, 5000, 96), np.s_[::857]) if is_large else ((19, 35, 7), np.s_[:])
    x, y, distance = _doubles(xp, m, features), _doubles(xp, n, features, seed=1), xp.zeros((m, n))
    gaps = x[checked][:, None] - y
    right = xp.sqrt((gaps * gaps).sum(2))
    flops = 2 * 2 * 2 * m * n * features  # A term takes two instructions, at half the speed of those for `float`.
    return Problem((m, n, features, x, y, distance), distance, right, checked, _DOUBLE_TOLERANCE, flops=flops)


def permute(xp, is_large):
    nz, ny, nx = (320, 384, 400) if is_large else (5, 11, 35)
    a, b = _doubles(xp, nz, ny, nx), xp.zeros((ny, nx, nz))
    return Problem((nx, ny, nz, a, b), b, a.transpose(1, 2, 0), tolerance=0, bytes=2 * a.nbytes)


def convolve(xp, is_large):
    height, width = (6000, 8000) if is_large else (21, 34)
    image, weights = noise(xp, height, width), np.random.default_rng(0).random((7, 7), np.float32)
    rows, columns = (xp.asarray(np.arange(-3, size + 3).clip(0, size - 1)) for size in image.shape)
    padded, result = image[rows][:, columns], xp.zeros_like(image)
    right = sum(float(weight) * _shifted(padded, 3, y - 3, x - 3) for (y, x), weight in np.ndenumerate(weights))
    args = width, height, xp.asarray(weights), image, result
    return Problem(args, result, right, bytes=2 * image.nbytes, flops=2 * weights.size * image.size)


def shells(xp, is_large):
    n, bins, width = 30_000_000 if is_large else 5003, 500, 1 / 512
    radius, mass, total = xp.sqrt(noise(xp, n)), _doubles(xp, n, seed=1), xp.zeros(bins)
    right = xp.bincount(xp.minimum((radius / width).astype(np.int32), bins - 1), weights=mass, minlength=bins)
    args = n, bins, width, radius, mass, total
    return Problem(args, total, right, tolerance=1e-10, has_float_atomics=True, bytes=radius.nbytes + mass.nbytes)


def row_norms(xp, is_large):
    rows, cols = (300_000, 300) if is_large else (131, 37)
    a, norm = _doubles(xp, rows, cols), xp.zeros(rows)
    return Problem((rows, cols, a, norm), norm, xp.sqrt((a * a).sum(1)), tolerance=_DOUBLE_TOLERANCE, bytes=a.nbytes)


_PROBLEMS = heat5, jacobi9, laplace13, batched, layer, min_plus, distances, permute, convolve, shells, row_norms
HELD_OUT = {each.__name__.replace("_", "-"): Case("held_out.okl", each.__name__, each) for each in _PROBLEMS}
