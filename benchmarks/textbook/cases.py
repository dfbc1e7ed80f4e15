"""The cases that stand beside peers. Each function makes one's data and right answer with `xp`: NumPy or CuPy."""

import itertools
from functools import partial
from importlib import import_module

import numpy as np

from benchmarks.textbook import peers
from benchmarks.textbook.case import Case, Problem, noise

F32, I32 = np.float32, np.int32
_CHECKED_PARTICLES = 300
"""The right forces are worked out for only so many."""
_LATTICE_SPEEDS = tuple(
    zip(
        (0, 1, -1, 0, 0, 0, 0, 1, -1, 1, -1, 1, -1, 1, -1, 0, 0, 0, 0),
        (0, 0, 0, 1, -1, 0, 0, 1, -1, -1, 1, 0, 0, 0, 0, 1, -1, 1, -1),
        (0, 0, 0, 0, 0, 1, -1, 0, 0, 0, 0, 1, -1, -1, 1, 1, -1, -1, 1),
        strict=True,
    )
)


def lbm(xp, is_large):
    n, omega = 256 if is_large else 6, 1.25
    c, w = list(_LATTICE_SPEEDS), [1 / 3] + [1 / 18] * 6 + [1 / 36] * 12

    def step(lib, src):
        f = [lib.roll(src[q], c[q][::-1], (0, 1, 2)) for q in range(19)]
        rho = sum(f)
        u = [sum(c[q][a] * f[q] for q in range(19) if c[q][a]) / rho for a in range(3)]
        uu = sum(v * v for v in u)
        cu = [sum(c[q][a] * u[a] for a in range(3) if c[q][a]) for q in range(19)]
        return lib.stack(
            [f[q] + omega * (w[q] * rho * (1 + 3 * cu[q] + 4.5 * cu[q] * cu[q] - 1.5 * uu) - f[q]) for q in range(19)]
        )

    def compiled():
        torch = import_module("torch")
        return peers.compiled(lambda src: step(torch, src), src)

    src = xp.asarray(w, F32)[:, None, None, None] * (1 + noise(xp, 19, n, n, n) / 10)
    dst = xp.zeros_like(src)
    shape = (-(-n // 128), n, n), (min(n, 128), 1, 1)
    slow = {"Numba": partial(peers.numba, lambda p: p.lbm, *shape, F32(omega), src, dst), "torch.compile": compiled}
    return Problem((n, n, n, omega, src, dst), dst, step(xp, src), bytes=2 * src.nbytes, slow_peers=slow)


def wave(radius, xp, is_large, size=512):
    n, R = size if is_large else 13, radius
    coef = [-2, 1] if R == 1 else [-205 / 72, 8 / 5, -1 / 5, 8 / 315, -1 / 560]
    c2, prev, u = (noise(xp, n, n, n, seed=seed) for seed in range(3))

    def step(c2, prev, u, new):
        def at(axis, d):
            return u[tuple(slice(R + d * (a == axis), n - R + d * (a == axis)) for a in range(3))]

        around = sum(coef[r] * sum(at(a, d) for a in range(3) for d in (-r, r)) for r in range(1, R + 1))
        lap = 3 * coef[0] * at(0, 0) + around
        new[R:-R, R:-R, R:-R] = 2 * at(0, 0) - prev[R:-R, R:-R, R:-R] + c2[R:-R, R:-R, R:-R] * lap

    new, right = xp.zeros_like(u), xp.zeros_like(u)
    step(c2, prev, u, right)
    shape = (-(-n // 32), -(-n // 4), -(-n // 2)), (min(n, 32), 4, 2)
    slow = {
        "Numba": partial(peers.numba, lambda p: p.wave(R), *shape, c2, prev, u, new),
        "torch.compile": partial(peers.compiled, step, c2, prev, u, new),
    }
    return Problem((n, n, n, c2, prev, u, new), new, right, bytes=4 * (n**3 + 3 * (n - 2 * R) ** 3), slow_peers=slow)


def _lattice_neighbours(xp, side, offsets):
    index = xp.arange(side**3, dtype=I32).reshape(side, side, side)
    return xp.stack([xp.roll(index, offset, (0, 1, 2)).ravel() for offset in offsets])


def spmv(is_regular, xp, is_large):
    """A 27-point operator, or rows whose lengths are log-normal with a mean of 27, within 20,000 of the diagonal."""
    side = 128 if is_large else 7
    rows = side**3
    if is_regular:
        indices = xp.sort(_lattice_neighbours(xp, side, itertools.product((-1, 0, 1), repeat=3)).T, axis=1).ravel()
        lengths = np.full(rows, 27)
    else:
        lengths = np.random.default_rng(0).lognormal(2.8, 1, rows).astype(int).clip(1, min(2000, rows))
        row = np.repeat(np.arange(rows, dtype=I32), lengths)
        indices = (xp.asarray(row) + (noise(xp, len(row)) * 40000).astype(I32) - 20000) % rows
    indptr = xp.asarray(np.r_[0, lengths.cumsum()], I32)
    data, x, y = noise(xp, len(indices), dtype=float), noise(xp, rows, dtype=float), xp.zeros(rows)
    running = xp.concatenate([xp.zeros(1), xp.cumsum(data * x[indices])])
    right, library = running[indptr[1:]] - running[indptr[:-1]], partial(peers.cusparse, data, indices, indptr, x)
    args = rows, indptr, indices, data, x, y
    return Problem(args, y, right, tolerance=1e-6, bytes=12 * len(data) + 20 * rows, peers={"cuSPARSE": library})


def nbody(xp, is_large):
    n, eps2 = 132 * 1024 if is_large else 300, 0.01
    body = noise(xp, n, 4)
    acc = xp.zeros_like(body)
    d = body[None, :, :3].astype(float) - body[:_CHECKED_PARTICLES, None, :3]
    right = (d * (body[:, 3] * ((d * d).sum(2) + eps2) ** -1.5)[..., None]).sum(1)
    return Problem(
        (n, eps2, body, acc),
        acc,
        right,
        checked=np.s_[:_CHECKED_PARTICLES, :3],
        tolerance=1e-3,
        flops=2 * 12 * n * n,  # A pair takes 12 instructions, and each counts as a multiply-add.
        peers={"RawKernel": partial(peers.raw_nbody, n, eps2, body, acc)},
        slow_peers={"Numba fastmath": partial(peers.numba, lambda p: p.nbody, -(-n // 256), 256, F32(eps2), body, acc)},
    )


def softmax(cols, xp, is_large):
    rows = 2**27 // cols if is_large else 5
    x = noise(xp, rows, cols) * 10
    y, e = xp.zeros_like(x), xp.exp(x - x.max(1, keepdims=True))
    return Problem(
        (rows, cols, x, y),
        y,
        e / e.sum(1, keepdims=True),
        bytes=2 * x.nbytes,
        peers={"PyTorch": partial(peers.in_torch, lambda torch, x: torch.softmax(x, 1), x)},
        slow_peers={"Triton": partial(peers.triton_softmax, x, y)},
    )


def layernorm(xp, is_large):
    rows, cols = 32768 if is_large else 5, 4096
    x, gain, bias = noise(xp, rows, cols), noise(xp, cols, seed=1), noise(xp, cols, seed=2)
    y = xp.zeros_like(x)
    right = (x - x.mean(1, keepdims=True)) / xp.sqrt(x.var(1, keepdims=True) + 1e-5) * gain + bias
    library = partial(peers.in_torch, lambda torch, x, g, b: torch.layer_norm(x, (cols,), g, b), x, gain, bias)
    return Problem((rows, cols, gain, bias, x, y), y, right, bytes=2 * x.nbytes, peers={"PyTorch": library})


def matmul(real, size, xp, is_large):
    """Neither CuPy nor PyTorch uses TF32 for it unless they are told to."""
    n = size if is_large else 32 + size % 7
    A, B = (noise(xp, n, n, dtype=real, seed=seed) for seed in range(2))
    C = xp.zeros_like(A)
    library = partial(peers.in_torch, lambda torch, A, B: A @ B, A, B)
    tolerance = 1e-4 if real is F32 else 1e-12
    libraries = {"peers": {"cuBLAS": library}, "host_peers": {"NumPy": lambda: partial(np.matmul, A, B, out=C)}}
    return Problem((n, n, n, A, B, C), C, A @ B, tolerance=tolerance, flops=2 * n**3, **libraries)


def transpose(xp, is_large):
    rows, cols = (8192, 16384) if is_large else (37, 50)
    a, b = noise(xp, rows, cols), xp.zeros((cols, rows), F32)
    return Problem(
        (rows, cols, a, b),
        b,
        a.T,
        tolerance=0,
        bytes=2 * a.nbytes,
        peers={"CuPy": lambda: partial(xp.ascontiguousarray, a.T)},
        slow_peers={"torch.compile": partial(peers.compiled, lambda a: a.t().contiguous(), a)},
    )


def scan(xp, is_large):
    n = 2**27 if is_large else 1024 * 1030 + 7
    x = (noise(xp, n) * 10).astype(I32)
    y, totals = xp.zeros_like(x), xp.zeros(n // 1024 + 1, I32)
    library = partial(peers.in_torch, lambda torch, x: torch.cumsum(x, 0, dtype=torch.int32), x)
    return Problem((n, x, y, totals), y, xp.cumsum(x, dtype=I32), tolerance=0, bytes=8 * n, peers={"CUB": library})


def histogram(xp, is_large):
    """The tolerance is for the peers, which round otherwise at the edges of bins."""
    n = 2**26 if is_large else 50001
    x = xp.random.default_rng(0).standard_normal(n, F32)
    counts, bins = xp.zeros(256, I32), xp.floor((x + F32(4)) * F32(32)).astype(I32)
    right = xp.bincount(bins[(bins >= 0) & (bins < 256)], minlength=256)
    libraries = {
        "CuPy": lambda: lambda: xp.histogram(x, 256, (-4, 4))[0],
        "PyTorch": partial(peers.in_torch, lambda torch, x: torch.histc(x, 256, -4, 4), x),
    }
    return Problem((n, -4, 4, x, counts), counts, right, bytes=4 * n, peers=libraries)


def lj(xp, is_large):
    """A jittered cubic lattice of density 0.8, with 80 neighbours listed for each atom."""
    side, spacing, cutoff = 100 if is_large else 7, 1.077, 2.5
    n, box = side**3, side * spacing
    near = [offset for offset in itertools.product(range(-2, 3), repeat=3) if 0 < np.dot(offset, offset) <= 6]
    neighbour = _lattice_neighbours(xp, side, near)
    pos = (xp.asarray(np.indices((side,) * 3).reshape(3, n).T.copy()) * spacing + noise(xp, n, 3) / 10).astype(F32)
    count, force, energy = xp.full(n, len(near), I32), xp.zeros_like(pos), xp.zeros(1)
    d = pos[None, :_CHECKED_PARTICLES].astype(float) - pos[neighbour[:, :_CHECKED_PARTICLES]]
    d -= box * xp.rint(d / box)
    r2 = (d * d).sum(2)
    right = (d * ((r2 < cutoff**2) * 24 * r2**-4 * (2 * r2**-3 - 1))[..., None]).sum(0)
    theirs = F32(box), F32(cutoff), pos, count, neighbour, force, xp.zeros(n, F32)
    return Problem(
        (n, len(near), box, cutoff, pos, count, neighbour, force, energy),
        force,
        right,
        checked=np.s_[:_CHECKED_PARTICLES],
        tolerance=2e-3,
        other_results=(energy,),
        bytes=neighbour.nbytes + 28 * n,
        slow_peers={"Numba": partial(peers.numba, lambda p: p.lj, -(-n // 128), 128, *theirs)},
    )


CASES = {
    "matmul32": Case("dense.okl", "matmul", partial(matmul, F32, 4096), {"real": "float"}, partial(matmul, F32, 1024)),
    "matmul64": Case(
        "dense.okl", "matmul", partial(matmul, np.float64, 4096), {"real": "double"}, partial(matmul, np.float64, 1024)
    ),
    "wave7": Case("wave.okl", "wave7", partial(wave, 1), on_one_core=partial(wave, 1, size=256)),
    "wave25": Case("wave.okl", "wave25", partial(wave, 4)),
    "transpose": Case("dense.okl", "transpose", transpose),
    "histogram": Case("histogram.okl", "histogram", histogram),
    "softmax": Case("rows.okl", "softmax", partial(softmax, 4096)),
    "softmax-short": Case("rows.okl", "softmax", partial(softmax, 256)),
    "layernorm": Case("rows.okl", "layernorm", layernorm),
    "scan": Case("scan.okl", "scan", scan),
    "lbm": Case("lbm.okl", "lbm", lbm),
    "spmv-regular": Case("spmv.okl", "spmv_row", partial(spmv, True)),
    "spmv-ragged": Case("spmv.okl", "spmv_row", partial(spmv, False)),
    "nbody": Case("nbody.okl", "nbody", nbody),
    "lj": Case("lj.okl", "lj", lj),
}
RAGGED = {
    "matmul32-4001": CASES["matmul32"]._replace(problem=partial(matmul, F32, 4001), on_one_core=None),
    "matmul64-4001": CASES["matmul64"]._replace(problem=partial(matmul, np.float64, 4001), on_one_core=None),
}
SPELLINGS = {
    f"wave7-{kernel.replace('_', '-')}": Case("wave_spellings.okl", kernel, partial(wave, 1))
    for kernel in ("by_rows", "flat", "by_planes")
} | {"spmv-warp": Case("spmv.okl", "spmv_warp", partial(spmv, True))}
