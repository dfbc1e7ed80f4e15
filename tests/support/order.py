"""The order of a floating-point `@reduce` as the manual states it, in NumPy, and nests whose bits depend on it.

No term is a product, so that nothing depends on how multiply-adds are rounded.
"""

import math
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np

OPERATIONS = {
    "+": (np.add, -0.0),
    "*": (np.multiply, 1.0),
    "min": (lambda old, term: np.where((term < old) | np.isnan(old), term, old), np.nan),
    "max": (lambda old, term: np.where((term > old) | np.isnan(old), term, old), np.nan),
}


def split(op, items, *shape):
    """The last axis, cut into rows of a shape. What the last row lacks is filled with numbers that change nothing."""
    rows = max(-(-items.shape[-1] // math.prod(shape)), 1)
    padded = np.full((*items.shape[:-1], rows * math.prod(shape)), OPERATIONS[op][1], items.dtype)
    padded[..., : items.shape[-1]] = items
    return padded.reshape(*items.shape[:-1], rows, *shape)


def in_turn(op, items, axis=0):
    total, *others = np.moveaxis(items, axis, 0)
    for other in others:
        total = OPERATIONS[op][0](total, other)
    return total


def folded(op, items, *widths):
    """The last axis, folded to each width and then to one."""
    for width in (*widths, 1):
        items = in_turn(op, split(op, items, min(width, max(items.shape[-1], 1))), -2)
    return items[..., 0]


def of_tiles(op, terms):
    """The total of each tile. The axes of `terms` are the tile, the trip and the position."""
    return folded(op, in_turn(op, terms, 1), 256, 16)


def of_grid(op, terms, most_groups=2**24):
    totals = of_tiles(op, terms)
    groups = in_turn(op, split(op, totals, min(most_groups, len(totals))))
    return folded(op, groups, 4096, 256, 16)


def of_light_loop(op, terms, block):
    batches = max(-(-terms.size // (8 * block)), 1)
    rounds = split(op, terms, min(batches, 4096), 8, block)
    return of_grid(op, np.moveaxis(rounds, 1, 0).reshape(rounds.shape[1], -1, block))


def combined(op, place, total):
    return OPERATIONS[op][0](place, total).astype(place.dtype)


class Case(NamedTuple):
    """A nest that reads the `n` terms of `x`, and the model of what it leaves in `out`."""

    name: str
    dtype: str
    nest: str
    model: Callable[[np.ndarray, np.ndarray, int], None]
    """Is given `x`, `out` and `width`, and updates `out`."""
    terms: str = "spread"
    """The kind of data, which is a key of `_TERMS`."""


def _light(op, block):
    def model(x, out, width):
        out[0] = combined(op, out[0], of_light_loop(op, x, block))

    return model


def _light_with_width(x, out, width):
    out[0] += of_light_loop("+", x, width)


def _light_rows(x, out, width):
    """A row has 11 tiles of 6 x 7 positions, and so two batches. Up to 2,048 rows have groups of their own."""
    rows = split("+", split("+", x, 11 * 42), 2, 8, 42)[:, 0]
    rounds = np.moveaxis(split("+", rows.reshape(-1), min(len(rows), 2048) * 2, 8, 42), 1, 0)
    out[0] += of_grid("+", rounds.reshape(len(rounds), -1, 42))


def _with_width(op):
    def model(x, out, width):
        out[0] = combined(op, out[0], of_grid(op, split(op, x, 1, width)))

    return model


def _operator(x, out, width):
    terms = split("+", x, 2, 35)
    out[0] += of_grid("+", terms)
    out[1] += of_grid("+", -terms[:, 1:])
    out[2] += of_grid("+", terms[:, :1, :1])
    out[3 : 3 + len(terms)] += of_tiles("+", terms)


def _two_axes(x, out, width):
    terms = split("+", x, 3, 1, 42)
    terms[1::2, 1] = -0.0
    out[0] = combined("+", out[0], of_grid("+", terms.reshape(-1, 1, 42)))


def _across_barriers(x, out, width):
    totals = of_tiles("+", split("+", x, 3, width))
    out[: len(totals)] = np.float32(0.1) + totals


def _zeros_of_rows(x, out, width):
    totals = of_tiles("max", split("max", x, 1, 40))
    out[: len(totals)] = combined("max", np.full_like(totals, -0.0), totals)


def _own_floats(dtype, x, out, width):
    totals = of_tiles("+", split("+", x.astype(dtype), 1, 20))
    out[: len(totals)] = out[: len(totals)] + totals


def _many_totals(x, out, width):
    terms = split("+", x, 260, 3)
    for k in range(3):
        out[k] += of_grid("+", terms[:, None, :, k])


def _strided_rows(x, out, width):
    totals = of_tiles("+", split("+", split("+", x, 100), 5, 24)[:, 0])
    out[: len(totals)] = np.float32(0.1) + totals


def _columns(x, out, width):
    totals = folded("+", np.swapaxes(split("+", x, 40, 3), 1, 2), 256, 16).reshape(-1)
    out[: len(totals)] += totals


def _planes(x, out, width):
    totals = of_tiles("+", split("+", x, 1, 42))
    out[: len(totals)] += totals


def _rows_of_any_length(x, out, width):
    totals = of_tiles("+", split("+", x, 3, min(width, 300)))
    out[: len(totals)] += totals


def _open_sizes(x, out, width):
    """Each tile takes 8 rows of 32 from a matrix of 64 columns."""
    tiles = np.swapaxes(split("+", x, 8, 2, 32), 1, 2)
    out[0] += of_grid("+", tiles.reshape(-1, 1, 256))


def _tiles(size):
    return f"for (int e = 0; e < (n + {size} - 1) / ({size}); ++e; @outer)"


def _each(block):
    return f"for (int i = 0; i < n; ++i; @tile({block}, @outer, @inner))"


def _positions(count):
    return f"for (int t = 0; t < {count}; ++t; @inner)"


ONCE = "for (int once = 0; once < 1; ++once)"
"""A nest with a loop is not light."""
LIGHT = [
    Case("light sum", "f8", f"{_each(96)} @reduce *out += x[i];", _light("+", 96)),
    Case("light product", "f4", f"{_each(300)} @reduce *out *= x[i];", _light("*", 300), "near one"),
    Case("light minimum", "f4", f"{_each(5)} @reduce *out = min(*out, x[i]);", _light("min", 5), "zeros"),
    Case("light sum of any block", "f4", f"{_each('width')} @reduce *out += x[i];", _light_with_width),
    Case(
        "light rows",
        "f8",
        f"""{_tiles(462)} for (int c = 0; c < 11; ++c; @outer) for (int y = 0; y < 6; ++y; @inner) {_positions(7)} {{
          const int i = 462 * e + 42 * c + 7 * y + t;
          if (i < n) @reduce *out += x[i];
        }}""",
        _light_rows,
    ),
]
OPERATOR = Case(
    "operator",
    "f8",
    f"""{_tiles(70)} {{
      @shared double s[70];
      {_positions(35)} for (int j = 69 - t; j >= 0; j -= 35) s[j] = 70 * e + j < n ? x[70 * e + j] : -0.0;
      {_positions(35)} {{
        for (int j = t; j < 70; j += 35) {{ @reduce out[0] += s[j]; }}
        @reduce out[1] -= s[t + 35];
        if (t == 0) @reduce out[2] += s[0];
      }}
    }}
    {_tiles(70)} {_positions(35)} for (int i = 70 * e + t; i < min(n, 70 * e + 70); i += 35) @reduce out[3 + e] += x[i];
    """,
    _operator,
)
CONSTANT_BLOCKS = [
    OPERATOR,
    Case(
        "two axes",
        "f4",
        f"""{_tiles(126)} for (int c = 0; c < 3; ++c; @outer) {{
          if (e % 2 && c == 1) continue;
          for (int y = 0; y < 6; ++y; @inner) {_positions(7)} {{
            const int i = 126 * e + 42 * c + 7 * y + t;
            {ONCE} if (i < n) @reduce *out += x[i];
          }}
        }}""",
        _two_axes,
    ),
    Case(
        "zeros of rows",
        "f8",
        f"""{_tiles(40)} {{
          double best = -0.0;
          {_positions(40)} if (40 * e + t < n) @reduce best = max(best, -x[40 * e + t]);
          out[e] = best;
        }}""",
        lambda x, out, width: _zeros_of_rows(-x, out, width),
        "zeros",
    ),
    Case(
        "many totals",
        "f8",
        f"""{_tiles(780)} {_positions(260)} for (int k = 0; k < 3; ++k)
          if (780 * e + 3 * t + k < n) @reduce out[k] += x[780 * e + 3 * t + k];""",
        _many_totals,
    ),
]
OWN_FLOATS = [
    Case(
        f"{terms} terms of the type {type} for a float of the block's own",
        "f4",
        f"{_tiles(20)} {_positions(20)} if (20 * e + t < n) @reduce out[e] += ({type}) x[20 * e + t];",
        partial(_own_floats, dtype),
        terms,
    )
    for type, dtype, terms in [("float", "f4", "subnormal"), ("float", "f4", "spread"), ("double", "f8", "spread")]
]
ANY_BLOCKS = [
    Case("any block", "f4", f"{_each('width')} {ONCE} @reduce *out += x[i];", _with_width("+")),
    Case("any minimum", "f8", f"{_each('width')} {ONCE} @reduce *out = min(x[i], *out);", _with_width("min"), "zeros"),
    Case(
        "across barriers",
        "f4",
        f"""{_tiles("3 * width")} {{
          float sum = 0.1f;
          {_positions("width")} for (int j = 0; j < 3; ++j) {{
            if ((3 * e + j) * width + t < n) @reduce sum += x[(3 * e + j) * width + t];
            @barrier;
          }}
          out[e] = sum;
        }}""",
        _across_barriers,
    ),
]
ROWS = [
    Case(
        "rows with a block-stride loop",
        "f4",
        """for (int r = 0; r < (n + 99) / 100; ++r; @tile(3, @outer, @inner)) {
          float sum = 0.1f;
          for (int i = 100 * r; i < min(n, 100 * r + 100); ++i; @tile(24, , @inner)) @reduce sum += x[i];
          out[r] = sum;
        }""",
        _strided_rows,
    ),
    Case(
        "columns",
        "f8",
        f"""{_tiles(120)} for (int y = 0; y < 40; ++y; @inner) {_positions(3)}
          if (120 * e + 3 * y + t < n) @reduce out[3 * e + t] += x[120 * e + 3 * y + t];""",
        _columns,
    ),
    Case(
        "rows of two axes",
        "f8",
        f"""{_tiles(84)} for (int z = 0; z < 2; ++z; @inner) for (int y = 0; y < 6; ++y; @inner) {_positions(7)} {{
          const int i = 84 * e + 42 * z + 7 * y + t;
          if (i < n) @reduce out[2 * e + z] += x[i];
        }}""",
        _planes,
    ),
    Case(
        "rows of any length",
        "f4",
        f"""{_tiles("6 * min(width, 300)")} for (int y = 0; y < 2; ++y; @inner) {_positions("min(width, 300)")}
          for (int j = 0; j < 3; ++j) {{
            const int i = (6 * e + 3 * y + j) * min(width, 300) + t;
            if (i < n) @reduce out[2 * e + y] += x[i];
          }}""",
        _rows_of_any_length,
    ),
]
OPEN_SIZES = Case(
    "sizes that the compiler chooses",
    "f4",
    f"""for (int r = 0; r < (n + 63) / 64; ++r; @tile(0, @outer, @inner))
      for (int c = 0; c < 64; ++c; @tile(0, @outer, @inner))
        {ONCE} if (64 * r + c < n) @reduce *out += x[64 * r + c];""",
    _open_sizes,
)
CASES = [*LIGHT, *CONSTANT_BLOCKS, *OWN_FLOATS, *ANY_BLOCKS, *ROWS, OPEN_SIZES]
_TERMS = {
    "spread": lambda rng, n: rng.standard_normal(n) * 2.0 ** rng.integers(-6, 6, n),
    "subnormal": lambda rng, n: rng.standard_normal(n) * 2.0**-130,
    "near one": lambda rng, n: 1 + rng.standard_normal(n) / 1000,
    "zeros": lambda rng, n: rng.choice([0.0, -0.0, 1.0, np.nan], n, p=[0.05, 0.05, 0.4, 0.5]),
}


def source(cases, name="k"):
    """One kernel with all the nests, so that they share a build."""
    types = [{"f4": "float", "f8": "double"}[case.dtype] for case in cases]
    parameters = "".join(f", @restrict const {type} *x{at}, {type} *out{at}" for at, type in enumerate(types))
    nests = [case.nest.replace("x[", f"x{at}[").replace("out", f"out{at}") for at, case in enumerate(cases)]
    body = "\n".join(nest.replace(f"@out{at}er", "@outer") for at, nest in enumerate(nests))
    return f"@kernel void {name}(const int n, const int width{parameters}) {{\n{body}\n}}"


def prepared(cases, n, width):
    """The arrays for the kernel of some cases, and a function that compares their bits with the model's afterwards."""
    rng, arrays, expected = np.random.default_rng([n, width]), [], []
    for case in cases:
        x = _TERMS[case.terms](rng, n + 1).astype(case.dtype)
        out = np.full(n // 3 + 5, 2.0**-128 if case.terms == "subnormal" else 0.3, case.dtype)
        arrays += [x, out]
        expected.append(out.copy())
        if n:
            case.model(x[:n], expected[-1], width)

    def compare():
        for case, out, wanted in zip(cases, arrays[1::2], expected, strict=True):
            at = np.flatnonzero(out.view(f"u{out.itemsize}") != wanted.view(f"u{out.itemsize}"))
            assert not at.size, f"{case.name}, n = {n}, width = {width}: {out[at]} is not {wanted[at]} at {at}"

    return arrays, compare


def check(call, cases, n, width):
    """It gives what the call gave."""
    arrays, compare = prepared(cases, n, width)
    result = call(n, width, *arrays)
    compare()
    return result
