"""Makes a batch of random kernels from each seed, with the properties that force vectors on them."""

import random

from tests.lanes.programs import Kernel, Program, Sizes
from tests.lanes.work import Work

_UNITS = {128: ("sse2", "neon"), 256: ("avx2", "avx512"), 512: ("avx512",)}


def _row_length(draw):
    return draw.choice([draw.randint(2, 9), draw.randint(2, 70), draw.choice([8, 16, 32, 35, 64])])


def _terms(draw):
    """The length of the sums as the kernel spells it, and its value in each of three launches."""
    constant = draw.choice([None, 2, 5, 13, 20])
    return ("k", [3, 1, 14]) if constant is None else (constant, [constant] * 3)


def elements(draw):
    """A tile for each element, with one to three axes, and perhaps a first phase that fills `@shared` data."""
    work, (terms, ks) = Work(draw), _terms(draw)
    width, is_constant = _row_length(draw), draw.random() < 0.8
    ny, nz = draw.choice([(1, 1), (1, 1), (2, 1), (4, 1), (7, 1), (3, 2), (2, 4)])
    loops = f"for (int z = 0; z < {nz}; ++z; @inner) " if nz > 1 else ""
    loops += f"for (int y = 0; y < {ny}; ++y; @inner) " if ny > 1 else ""
    line = {(True, True): f"{ny} * z + y", (True, False): "y", (False, False): "0"}[ny > 1, nz > 1]
    spare, is_listed = draw.choice([0, 0, 3]), draw.random() < 0.4
    along = draw.choice(["int x = 0; x < W + {}; ++x"] * 5 + ["int x = W - 1 + {}; x >= 0; --x"]).format(spare)

    def phase(text, first=""):
        place = f"const int line = {line}, row = {ny * nz} * {'e' if is_listed else 'g'} + line, id = W * row + x;"
        guard = " && ".join(["g != 1"] * is_listed + ["x < W"] * bool(spare)) or "1"
        return f"{loops}for ({along}; @inner) {{ {first} if ({guard}) {{ {place}\n{text} }} }}\n"

    tile = "@exclusive int e; " + phase("", "e = n - 1 - g;") if is_listed else ""
    if is_constant and draw.random() < 0.7:
        tile += f"@shared real s[{ny * nz}][{width}]; @exclusive real kept, several[2];\n"
        tile += phase(f"s[line][x] = {work.value()}; kept = {work.value(1)}; several[0] = several[1] = b[id];")
        work.reals += "kept", "several[1]"
        work.factors += ["s[line][{m} % W]", f"s[{{m}} % {ny * nz}][x]"] * 2
    skip = f"if ({work.test()}) continue;" if draw.random() < 0.15 else ""
    first = work.sums() if draw.random() < 0.5 else ""
    tile += phase(f"{skip} {first} {work.whole(draw.randint(1, 4))}")
    body = f"const int W = {width if is_constant else 'w'}, K = {terms}, count = W * {ny * nz} * n;\n"
    widths = [width] * 3 if is_constant else [width, 1, 37]
    launches = [Sizes(n, w, k, n * w * ny * nz) for n, w, k in zip((9, 1, 4), widths, ks, strict=True)]
    return f"{body}for (int g = 0; g < n; ++g; @outer) {{\n{tile}}}", launches


def flat(draw):
    """One `@tile` loop, whose last tile is ragged."""
    work, (terms, ks) = Work(draw), _terms(draw)
    loop = f"for (int x = 0; x < w; ++x; @tile({_row_length(draw)}, @outer, @inner))"
    body = f"const int W = w, K = {terms}, count = w;\n{loop} {{ const int row = 0, id = x; {work.whole(4)} }}"
    return body, [Sizes(1, w, k, w) for w, k in zip((131, 1, 64), ks, strict=True)]


def grid(draw):
    """Tiles of a plane whose positions share nothing, as a product or a stencil has."""
    work, (terms, ks) = Work(draw, has_structure=draw.random() < 0.3), _terms(draw)
    nx, ny = _row_length(draw), draw.choice([2, 4, 8])
    loops = f"""for (int gy = 0; gy < n; gy += {ny}; @outer) for (int gx = 0; gx < w; gx += {nx}; @outer)
      for (int row = gy; row < gy + {ny}; ++row; @inner) for (int x = gx; x < gx + {nx}; ++x; @inner)"""
    first = work.sums() if draw.random() < 0.6 else ""
    inside = f"if (row < n && x < w) {{ const int id = W * row + x; {first} {work.whole(draw.randint(0, 2))} }}"
    launches = [Sizes(n, w, k, n * w) for (n, w), k in zip(((70, 131), (1, 3), (13, 64)), ks, strict=True)]
    return f"const int W = w, K = {terms}, count = n * w;\n{loops} {{ {inside} }}", launches


def batch(seed, size):
    """Some kernels, their real type and their properties. Nine seeds in a row have each width with each grouping."""
    draw, bits = random.Random(seed), (128, 256, 512)[seed % 3]
    grouping, shapes = [
        ({}, [elements, elements, flat, grid]),
        ({"pack": draw.choice([2, 3, 4, 8])}, [elements]),
        ({"block_shape": draw.choice([[64, 64], [32, 8], [20, 6]])}, [grid]),
    ][seed // 3 % 3]
    properties = {"simd": bits, "arch": draw.choice(_UNITS[bits]), **grouping}
    properties |= draw.choice([{}, {}, {}, {"fp_contract": False}, {"fast_math": True}])
    kernels = [Kernel(f"k{at}", *shapes[at % len(shapes)](draw), draw.random() < 0.7) for at in range(size)]
    return kernels, ("float", "double")[seed % 2], properties


def program(seed, size):
    return Program(*batch(seed, size))
