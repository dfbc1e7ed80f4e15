"""The data and right answers of kernels/relatives.okl."""

import numpy as np

from benchmarks.textbook.case import Case, Problem, noise


def periodic(xp, is_large):
    n = 500 if is_large else 19
    u = noise(xp, n, n, n)
    v, right = xp.zeros_like(u), sum(xp.roll(u, by, axis) for axis in range(3) for by in (-1, 1)) - 6 * u
    return Problem((n, u, v), v, right, bytes=2 * u.nbytes)


def blur(xp, is_large):
    n, size = (4000, 11) if is_large else (35, 5)
    image, weights = noise(xp, n + size - 1, n + size - 1), noise(np, size, size)
    out = xp.zeros((n, n), np.float32)
    right = sum(float(weight) * image[y : y + n, x : x + n] for (y, x), weight in np.ndenumerate(weights))
    return Problem((n, size, xp.asarray(weights), image, out), out, right, flops=2 * size**2 * n**2)


def gemv(xp, is_large):
    m, n = (60_000, 4000) if is_large else (131, 37)
    A, x, y = noise(xp, m, n), noise(xp, n, seed=1), xp.zeros(m, np.float32)
    return Problem((m, n, A, x, y), y, A @ x, bytes=A.nbytes)


def gram(xp, is_large):
    n, k = (5000, 1000) if is_large else (37, 21)
    A, G = noise(xp, n, k, dtype=float), xp.zeros((n, n))
    return Problem((n, k, A, G), G, xp.tril(A @ A.T), tolerance=1e-12, flops=n * n * k)


def contract(xp, is_large):
    n, m = (3000, 48) if is_large else (21, 5)
    A, B, C = noise(xp, n, m, m, dtype=float), noise(xp, m, m, n, dtype=float, seed=1), xp.zeros((n, n))
    right = A.reshape(n, -1) @ B.transpose(1, 0, 2).reshape(-1, n)
    return Problem((n, m, A, B, C), C, right, tolerance=1e-12, flops=2 * (n * m) ** 2)


def complex_product(xp, is_large):
    n = 2500 if is_large else 21
    A, B = (noise(xp, n, 2 * n, seed=seed) for seed in range(2))
    C, right = xp.zeros_like(A), (A.view(np.complex64) @ B.view(np.complex64)).view(np.float32)
    return Problem((n, A, B, C), C, right, flops=8 * n**3)


_PROBLEMS = periodic, blur, gemv, gram, contract, complex_product
RELATIVES = {each.__name__.replace("_", "-"): Case("relatives.okl", each.__name__, each) for each in _PROBLEMS}
