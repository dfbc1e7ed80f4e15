"""The adjoint of a stencil is a gather, however its neighbours are spelt."""

import random

import numpy as np
import pytest

from tests.derive.checking import body_of, check, kernel_with
from tests.derive.test_derivatives import FLAT, arguments
from tests.support import toolchains

WAVE = """
#define FIELD(name) double *name @dim(nx, ny)
@kernel void k(const int nx, const int ny, const FIELD(c), const FIELD(u), FIELD(next)) {
  for (int j = 1; j < ny - 1; ++j; @tile(4, @outer, @inner))
    for (int i = 1; i < nx - 1; ++i; @tile(8, @outer, @inner))
      next(i, j) = c(i, j) * (u(i - 1, j) + u(i + 1, j) + u(i, j - 1) + u(i, j + 1) - 4 * u(i, j));
}"""
HELPERS = """
int wrap(const int at, const int size) { if (at < 0) return at + size; return at >= size ? at - size : at; }
int inside(const int at, const int size) { return min(max(at, 0), size - 1); }
int element(const int i, const int j, const int width) { return i + width * j; }"""
NEIGHBOURS = {
    "periodic": "({i} + {n} + {d}) % {n}",
    "periodic twice": "(({i} + {d}) % {n} + {n}) % {n}",
    "periodic by a choice": "({i} + {d} < 0 ? {i} + {d} + {n} : {i} + {d} >= {n} ? {i} + {d} - {n} : {i} + {d})",
    "periodic by a helper": "wrap({i} + {d}, {n})",
    "clamped": "max(0, min({i} + {d}, {n} - 1))",
    "clamped by a helper": "inside({i} + {d}, {n})",
    "reflected": "min(abs({i} + {d}), {n} - 1)",
}
"""Each is a coordinate `d` from `i`, on an axis of length `n`. That must be no less than the distance."""


@pytest.mark.parametrize("fresh", [False, True])
def test_the_adjoint_of_a_stencil_is_a_gather(serial, fresh):
    c, u, out = np.random.default_rng(0).random((3, 9, 11))
    text = check(serial, WAVE, {"nx": 11, "ny": 9, "c": c, "u": u, "next": out}, wrt=["c", "u"], fresh=fresh).text
    assert "@atomic" not in text
    assert "@dim(nx, ny)" in text and "c(i + 1, j)" in text
    assert ("grad_u(i, j) = " in text, "grad_next(i, j) = 0" in text) == (fresh, not fresh)


@pytest.mark.parametrize(
    "loops",
    [
        "for (int b = 1; b < n - 1; b += 8; @outer) for (int i = b; i < b + 8; ++i; @inner) {",
        "for (int b = 0; b < (n + 7) / 8; ++b; @outer) for (int t = 0; t < 8; ++t; @inner) { int i = 8 * b + t + 1;",
    ],
)
def test_a_stencil_whose_tiles_are_written_out_is_a_gather_too(serial, loops):
    text = kernel_with(f"{loops} if (i < n - 1) y[i] = w[i] * x[i - 1] * x[i + 1]; }}")
    assert "@atomic" not in check(serial, text, arguments()).text


@pytest.mark.parametrize(
    "body",
    [
        *(
            f"y[i] = w[i] * x[{each.format(i='i', n='n', d=-2)}] * x[{each.format(i='i', n='n', d=1)}];"
            for each in NEIGHBOURS.values()
        ),
        "int right = i + 1; if (right == n) right = 0; y[i] = x[i] * x[right];",
        "y[i] = x[(i - 1) & (n - 1)] * x[i];",
        "y[i] = 0; for (int d = -1; d <= 1; ++d) y[i] += w[i] * x[(i + d + n) % n];",
    ],
)
def test_only_the_edges_of_a_stencil_that_wraps_around_are_atomic(body):
    text = check(toolchains.device("Check"), kernel_with(f"{FLAT} {{ {body} }}", HELPERS), arguments(16)).text
    gather, edges = text.split("@tile")[1:]
    assert "grad_x[i] +=" in gather and "@atomic" not in gather and "@atomic grad_x" in edges


@pytest.mark.parametrize(
    "body",
    [
        """for (int p = width; p < n - width; ++p; @tile(8, @outer, @inner))
          y[p] = x[p - 1] * x[p + 1] * x[p - width] * x[p + width];""",
        "for (int p = 0; p < n - width - 1; ++p; @tile(8, @outer, @inner)) y[p] = x[p] * x[p + 1] * x[p + width];",
        """for (int j = 0; j < n / 8; ++j; @outer) for (int i = 0; i < width; ++i; @tile(4, @outer, @inner))
          if (i > 0 && j > 0) y[element(i, j, width)] = x[element(i - 1, j, width)] * x[element(i, j - 1, width)];""",
    ],
)
def test_a_stencil_with_flat_subscripts_is_a_gather(body):
    text = f"{HELPERS}\n@kernel void k(const int n, const int width, const double *x, double *y) {{ {body} }}"
    x, y = np.random.default_rng(0).random((2, 24))
    assert "@atomic" not in check(toolchains.device("Check"), text, {"n": 24, "width": 5, "x": x, "y": y}).text


def test_the_inside_of_a_guarded_stencil_makes_no_tests():
    text = body_of(kernel_with(f"{FLAT} if (i > 0 && i < n - 1) y[i] = x[i - 1] - x[i + 1];"), wrt=["x"])
    assert "if (i >= 2 && i < n - 2) { grad_x[i] += grad_y[i + 1] - grad_y[i - 1]; } else {" in text


def test_fields_that_lie_apart_are_no_neighbours():
    assert "shift" not in body_of(kernel_with(f"const int apart = 2 * n / 3; {FLAT} y[i] = x[i] * x[i + apart];"))


def random_stencil(seed):
    """The source and the arguments. A box may be as small as the stencil, and flat rows may have any sign."""
    draw, rng = random.Random(seed), np.random.default_rng(seed)
    nx, ny, lines, reads = draw.choice((2, 3, 7, 9)), draw.choice((2, 3, 5)), [], []
    if draw.random() < 0.3:
        rows, rim = draw.choice((nx, nx, -nx, 0, 1)), "2 * abs(rows) + 2"
        loops, own = [f"for (int p = {rim}; p < size - ({rim}); ++p; @tile(8, @outer, @inner))"], "p"
        distances = "1", "-1", "rows", "-rows", "2 * rows", "rows - 1", "-rows + 2", "0"
        reads = [f"u[p + {each}]" for each in draw.sample(distances, draw.randint(2, 5))]
        reads.append(f"(p % 3 ? u[p + {draw.choice(distances)}] : 1)")
    else:
        rows, own, start = nx, "i + nx * j", draw.choice((0, 0, 1))
        loops = [f"for (int j = {start}; j < ny; ++j; {draw.choice(('@outer', '@tile(2, @outer, @inner)'))})"]
        by_hand = "for (int b = 0; b < nx; b += 4; @outer) for (int i = b; i < b + 4; ++i; @inner) if (i < nx)"
        tiled = f"for (int i = 0; i < nx - {draw.choice((0, 0, 1))}; ++i; @tile(4, @outer, @inner))"
        loops.append(by_hand if "tile" not in loops[0] and draw.random() < 0.5 else tiled)

        def coordinate(i, n, guards):
            d, name = draw.choice((-2, -1, 0, 0, 1, 2)), f"at{len(lines)}"
            match draw.randrange(5) if d else None:
                case None:
                    return i
                case 0:
                    guards.append(f"{i} + {d} >= 0" if d < 0 else f"{i} + {d} < {n}")
                    return f"{i} + {d}"
                case 1:
                    lines.append(f"int {name} = {i} + {d}; if ({name} < 0 || {name} >= {n}) {name} = {n} / 2;")
                case _:
                    lines.append(f"const int {name} = {draw.choice([*NEIGHBOURS.values()]).format(i=i, n=n, d=d)};")
            return name

        for _ in range(draw.randint(2, 5)):
            guards = []
            i, j = coordinate("i", "nx", guards), coordinate("j", "ny", guards)
            read = draw.choice((f"u[{i} + nx * ({j})]", f"u[element({i}, {j}, nx)]"))
            reads.append(f"({' && '.join(guards)} ? {read} : 0.5)" if guards else read)
    value = " ".join(f"{read} {draw.choice('+*-')}" for read in reads)
    body = f"{' '.join(lines)} v[{own}] {draw.choice(('=', '+=', '*='))} {value} c[{own}];"
    parameters = (
        "const int nx, const int ny, const int rows, const int size, const double *c, const double *u, double *v"
    )
    size = nx * ny if own != "p" else 4 * abs(rows) + 5 + draw.randrange(20)
    args = {"nx": nx, "ny": ny, "rows": rows, "size": size} | dict(zip("cuv", rng.random((3, size)), strict=True))
    return f"{HELPERS}\n@kernel void k({parameters}) {{ {' '.join(loops)} {{ {body} }} }}", args


@pytest.mark.long
@pytest.mark.parametrize("seed", range(8))
@pytest.mark.parametrize("mode", ["Check", pytest.param("CUDA", marks=pytest.mark.gpu)])
def test_random_stencils(mode, seed):
    check(toolchains.device(mode), *random_stencil(seed), fresh=seed % 3 == 0)
