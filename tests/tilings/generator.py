"""Seeded stencils, products and permutations, in many spellings, each with properties that force a new tiling.

Fusing is off and the sources call `fma` themselves, so plain C gives the very bits that every variant must.
"""

import random
from dataclasses import dataclass, field
from math import prod

import numpy as np

_DTYPES = {"float": np.float32, "double": np.float64, "int": np.int32, "short": np.int16, "char": np.int8}
_SIZES = "nx", "ny", "nz", "depth"


@dataclass
class Case:
    name: str
    type: str
    arrays: dict = field(default_factory=dict)
    """The names of each array's sizes, the contiguous one first."""
    outputs: set = field(default_factory=set)
    aliases: list = field(default_factory=list)
    """Pairs of arrays that may be one and the same without a race."""
    nest: str = ""
    has_dims: bool = False
    largest: tuple = (45, 23, 7, 37)
    properties: dict = field(default_factory=dict)

    def source(self, as_plain_c=False):
        """An array is called with its indices. That is a `@dim` or a macro."""
        macros, parameters = [], [f"const int {size}" for size in _SIZES]
        for name, sizes in self.arrays.items():
            parameters.append(f"{'' if name in self.outputs else 'const '}{self.type} *{name}")
            if self.has_dims and not as_plain_c:
                parameters[-1] += f" @dim({', '.join(sizes)})"
                continue
            indices = "abc"[: len(sizes)]
            offset = " + ".join(" * ".join([f"({each}_)", *sizes[:at]]) for at, each in enumerate(indices))
            macros.append(f"#define {name}({', '.join(f'{each}_' for each in indices)}) {name}[{offset}]\n")
        undone = "".join(f"#undef {name}\n" for name in self.arrays)
        return f"{''.join(macros)}@kernel void {self.name}({', '.join(parameters)}) {{\n{self.nest}\n}}\n{undone}"

    def launches(self):
        """Lists of arguments: the largest sizes, ragged ones, one with an empty size, and each way to overlap."""
        rng = random.Random(self.name)
        ragged = [[rng.randint(1, most) for most in self.largest] for _ in range(2)]
        empty = [0 if at == rng.randrange(4) else min(size, 9) for at, size in enumerate(self.largest)]
        apart = [self._arguments(sizes, ()) for sizes in (self.largest, *ragged, empty)]
        return apart + [self._arguments([min(size, 19) for size in self.largest], pair) for pair in self.aliases]

    def _arguments(self, sizes, alias):
        rng, known = np.random.default_rng(sum(sizes)), dict(zip(_SIZES, sizes, strict=True))
        lengths = {name: max(prod(known[size] for size in shape), 1) for name, shape in self.arrays.items()}
        arrays = {name: rng.uniform(1, 9, length).astype(_DTYPES[self.type]) for name, length in lengths.items()}
        return [*sizes, *(arrays[alias[0]] if name in alias else array for name, array in arrays.items())]


def generate(seed):
    rng = random.Random(seed)
    case = (_stencil, _product, _permutation, _product)[seed % 4](rng, f"tiling_{seed}")
    case.has_dims = rng.random() < 0.5
    case.properties |= {"fp_contract": False}
    return case


def _nest(rng, coordinates, body):
    """Loops over some (name, first, end), the outermost first, in one of the ways in which people spell them."""
    type = rng.choice(["int", "int", "int", "long", "size_t", "unsigned"])
    if not (is_signed := type in ("int", "long")):  # An end below zero would become a huge one.
        coordinates = [(name, first, f"({type}) max({end}, 1)" if first else end) for name, first, end in coordinates]
    tiles = [rng.choice([1, 2, 3, 4] if is_signed else [2, 4]) for _ in coordinates[1:]] + [rng.choice([4, 8, 16])]
    spelling = rng.choice(["tiles", "rows", "flat", *(["guard", "continue", "min"] if is_signed else [])])
    if spelling == "flat":
        return _flat_nest(rng, type, coordinates[::-1], body)
    outer, inner, tests = [], [], []
    for (name, first, end), tile in zip(coordinates, tiles, strict=True):
        test = rng.choice([f"{name} < {end}", f"{name} <= {end} - 1"][: 2 if is_signed else 1])
        header = f"for ({type} {name} = {first}; {test}; ++{name};"
        if spelling == "tiles" or (spelling == "rows" and name == coordinates[-1][0]):
            inner.append(f"{header} @tile({tile}, @outer, @inner))")
            continue
        if spelling == "rows" or tile == 1:
            outer.append(f"{header} @outer)")
            continue
        outer.append(f"for ({type} {name}0 = {first}; {name}0 < {end}; {name}0 += {tile}; @outer)")
        last = f"min({name}0 + {tile}, {end})" if spelling == "min" else f"{name}0 + {tile}"
        inner.append(f"for ({type} {name} = {name}0; {name} < {last}; ++{name}; @inner)")
        tests += [] if spelling == "min" else [test]
    if tests and spelling == "continue":
        body = f"if (!({' && '.join(tests)})) continue;\n{body}"
    elif tests:
        body = f"if ({' && '.join(tests)}) {{\n{body}\n}}"
    return "\n".join([*outer, *inner, f"{{\n{body}\n}}"])


def _flat_nest(rng, type, coordinates, body):
    """One loop over the whole grid, whose variable is taken apart."""
    sizes = [_SIZES["ijk".index(name)] for name, _, _ in coordinates]
    parts = []
    for at, (name, _, _) in enumerate(coordinates):
        before, through = (" * ".join(sizes[:end]) or "1" for end in (at, at + 1))
        quotient = rng.choice([" / ".join(["at", *sizes[:at]]), f"at / ({before})" if at else "at"])
        inside = rng.choice(
            [f"{quotient} % {sizes[at]}", f"at % ({through}) / ({before})" if at else f"at % {through}"]
        )
        parts.append(f"const {type} {name} = {quotient if at == len(sizes) - 1 else inside};")
    test = " && ".join(f"{name} >= {first} && {name} < {end}" for name, first, end in coordinates)
    header = f"for ({type} at = 0; at < {' * '.join(sizes)}; ++at; @tile(32, @outer, @inner))"
    return f"{header} {{\n{' '.join(parts)}\nif ({test}) {{\n{body}\n}}\n}}"


def _tiling(rng, rank):
    block = rng.choice([[8, 4], [32, 2], [16], [5, 3], [4, 2, 2]])[:rank]
    return {"block_shape": block, "iterations": [rng.choice([1, 2, 3, 4]) for _ in range(rank)]}


def _maybe_triangle(rng, rank, body, chance=0.3):
    tests = ["j <= i", "j < i", "i + 3 < j", "i + j < nx", "i + j >= depth + 9", "j - 2 > i"]
    test = rng.choice(tests + ["k <= i"] * (rank == 3))
    return f"if ({test}) {{\n{body}\n}}" if rank > 1 and rng.random() < chance else body


def _around(type, loops, term):
    """Sums with a second loop around the first."""
    return [
        f"for (int q = 0; q < 2; ++q) {{\n{loops}\n}}",
        f"for (int q = 1; q < depth / 7; ++q) {{\nconst {type} was = SUM / 4;\n{loops}\nSUM -= was + q;\n}}",
        f"for (int q = 0; q < 3; ++q) for (int r = 0; r < depth / 3; ++r) {{ const int p = 3 * r + q; {term} }}",
    ]


def _stencil(rng, name):
    case, rank, radius = Case(name, rng.choice(["float", "double", "int"])), rng.choice([1, 2, 3, 3]), rng.randint(1, 2)
    names, sizes = "ijk"[:rank], _SIZES[:rank]
    case.arrays, case.outputs = dict.fromkeys(("u", "old", "next", "also"), sizes), {"next", "also"}
    case.aliases, case.largest = [("old", "next"), ("next", "also")], (45, 14, 11, 1)
    here = ", ".join(names)

    def near(distance):
        axis, sign = rng.randrange(rank), rng.choice("+-")
        return f"u({', '.join(f'{each} {sign} {distance}' if at == axis else each for at, each in enumerate(names))})"

    terms = " + ".join(f"{rng.randint(1, 5)} * {near(rng.randint(1, radius))}" for _ in range(rng.randint(2, 6)))
    wrapped = ", ".join(f"({each} + 1) % {size}" for each, size in zip(names, sizes, strict=True))
    extras = [
        f"for (int r = 1; r <= {radius}; ++r) sum += r * ({near('r')} - {near('r')});",
        f"sum -= u({wrapped});",
        f"if (u({here}) > 5) sum = -sum;",
        f"if ({names[-1]} % 3 == 1) continue;",
        f"{case.type} pair[2] = {{sum, {near(1)}}}; sum = pair[{names[0]} % 2];",
    ]
    stores = [
        f"next({here}) = sum - old({here});",
        f"next({here}) += sum; also({here}) = old({here}) + next({here});",
        f"also({here}) = sum; next({here}) = old({here}) - sum;",
        f"if (sum > 40) next({here}) = old({here}); else also({here}) = sum;",
    ]
    body = "\n".join([f"{case.type} sum = {terms};", *rng.sample(extras, rng.randint(0, 2)), rng.choice(stores)])
    bounds = [(each, radius, f"{size} - {radius}") for each, size in zip(names, sizes, strict=True)]
    body = _maybe_triangle(rng, rank, body)
    case.nest, case.properties = _nest(rng, rng.sample(bounds, rank), body), _tiling(rng, rank)
    return case


def _product(rng, name):
    on_tensor_cores = rng.random() < 0.35
    case = Case(name, "double" if on_tensor_cores else rng.choice(["float", "double", "int"]))
    rank = rng.choice([2, 2, 3] if on_tensor_cores else [1, 2, 2, 2, 3])
    case.largest, case.outputs, case.aliases = (37, 41, 2, 21), {"C"}, [("C", "D")]

    def array(name, *sides):
        """It has either layout, and a batch of them if there is one."""
        sides = [*rng.sample(sides, len(sides)), *([("k", "nz")] if rank == 3 else [])]
        case.arrays[name] = tuple(size for _, size in sides)
        return f"{name}({', '.join(index for index, _ in sides)})"

    i, j, p = ("i", "nx"), ("j", "ny"), ("p", "depth")
    if rank == 1:
        case.arrays |= {"A": ("depth", "nx"), "B": ("depth",)}
        a, b, c = "A(p, i)", "B(p)", array("C", i)
    else:
        a, b, c = array("A", i, p), array("B", j, p), array("C", i, j)
    case.arrays["D"], d = case.arrays["C"], c.replace("C", "D")
    fused = [f"SUM = fma({a}, {b}, SUM);", f"{{ const {case.type} x = 2 * {a}; SUM = fma({b}, -x, SUM); }}"]
    others = [
        f"SUM += {a} * {b};",
        f"SUM = min(SUM, {a} + {b});",
        f"{{ const {case.type} gap = {a} - {b}; SUM += gap * gap + p; }}",
        f"SUM += {a} / {b};",
        f"{{ const {case.type} x = {a}, y = {b}; if (x > y) SUM += x - {d}; }}",
    ]
    terms = fused if on_tensor_cores else others if case.type == "int" else fused + others
    headers = [
        "int p = 0; p < depth; ++p",
        "int p = 1; p <= depth - 2; p++",
        "long p = depth / 3; p < depth; ++p",
        "size_t p = 0; p < depth; ++p",
    ]
    loops = "\n".join(f"for ({rng.choice(headers)}) {rng.choice(terms)}" for _ in range(rng.choice([1, 1, 2])))
    loops = rng.choice([loops, loops, *_around(case.type, loops, rng.choice(terms))])
    forms = [
        f"{case.type} sum = 0;\n{loops}\n{c} = sum;",
        f"{case.type} sum = {d} + i;\n{loops}\n{c} = sum > 200 ? sum : 2 * sum - {d};",
        f"const {case.type} scale = {d};\n{case.type} sum = 30;\n{loops}\nif (sum != 30) {c} += scale * sum;",
        f"{c} = 50;\n{loops.replace('SUM', c)}",
        loops.replace("SUM", c),
    ]
    coordinates = [("k", 0, "nz")][: rank // 3] + rng.sample([("i", 0, "nx"), ("j", 0, "ny")][:rank], min(rank, 2))
    case.nest = _nest(rng, coordinates, _maybe_triangle(rng, rank, rng.choice(forms).replace("SUM", "sum")))
    if on_tensor_cores:
        block, iterations = rng.choice([[4, 8], [8, 8], [4, 16]]), [rng.choice([2, 4]), rng.choice([2, 4])]
        stage = [rng.choice([4, 8]), rng.choice([2, 3])]
        case.properties = {"block_shape": block, "iterations": iterations, "stage": stage, "tensor_cores": True}
    else:
        stage = rng.choice([False, True, 3, [4, 2], [8, 3], [5, 4]])
        case.properties = _tiling(rng, min(rank, 2)) | {"stage": stage}
    return case


def _permutation(rng, name):
    case, rank = Case(name, rng.choice(list(_DTYPES))), rng.choice([2, 2, 3])
    sides = list(zip("ijk", _SIZES[:rank], strict=False))
    turned = [sides[-1], *rng.sample(sides[:-1], rank - 1)]
    places = {}
    for array, order in {"a": sides, "b": rng.choice([sides, turned]), "out": turned}.items():
        case.arrays[array] = tuple(size for _, size in order)
        places[array] = f"{array}({', '.join(index for index, _ in order)})"
    case.arrays["also"], also = case.arrays["b"], places["b"].replace("b(", "also(")
    case.outputs, case.aliases, case.largest = {"out", "also"}, [("b", "also")], (45, 35, 5, 1)
    a, b, out = places.values()
    bodies = [
        f"{out} = {a};",
        f"{out} = {a} - 2 * {b};",
        f"{out} += {a} + i;",
        f"const {case.type} x = {a}; {also} = x + {b}; {out} = {b} - x;",
        f"{out} = {a}; if ({b} > 4) {also} = j;",
    ]
    coordinates = [(index, rng.choice([0, 0, 1]), size) for index, size in rng.sample(sides, rank)]
    body = _maybe_triangle(rng, rank, rng.choice(bodies), 0.1)
    case.nest, case.properties = _nest(rng, coordinates, body), _tiling(rng, 2) | {"stage": True}
    return case
