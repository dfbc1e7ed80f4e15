"""Offsets are polynomials, so that the spelling of a subscript does not matter and neighbours can be related."""

import math
import random

import pytest

from okl_py.analysis.addresses import AddressReader
from okl_py.tree import build, walk
from okl_py.tree import nodes as n
from tests.support.stages import nest, planned_site

PARAMETERS = "const int n, const int m, const int j, const unsigned u, const char *x, const int *key, char *y"


class Loads:
    """The loads `x[subscript]` of one kernel, for some subscripts."""

    def __init__(self, *subscripts, before=""):
        total = " + ".join(f"x[{subscript}]" for subscript in subscripts)
        site = planned_site(nest(f"T{{ {before} y[32 * g + t] = {total}; }}", PARAMETERS))
        self.algebra, nodes = site.facts.algebra(), list(walk.walk(site.loop))
        self.nodes = [node for node in nodes if isinstance(node, n.Index) and node.base.span.text == "x"]
        self.offsets = [AddressReader(self.algebra, site.facts.host.symbols).of(node).offset for node in self.nodes]
        self.symbols = {symbol.name: symbol for symbol in walk.symbols_in(site.loop)}


@pytest.mark.parametrize("size", ["n", "(long) n", "(size_t) n", "u"])
@pytest.mark.parametrize(
    ("neighbour", "difference"),
    [
        ("t + 1 + N * (j + N * g)", "1"),
        ("t + N * (j + 1 + N * g)", "N"),
        ("t + N * (j + N * (g - 1))", "-N * N"),
        ("g * N * N + (j - 2) * N + t", "-2 * N"),
        ("row + N * N + t", "N * N"),
    ],
)
def test_neighbours_in_a_stencil_differ_by_a_power_of_the_size(neighbour, difference, size):
    subscripts = (each.replace("N", size) for each in ("t + N * (j + N * g)", neighbour, difference))
    centre, other, expected = Loads(*subscripts, before=f"const long row = ({size} * g + j) * {size};").offsets
    assert other.plus(centre, -1).key == expected.key


def test_a_product_of_a_position_and_a_size_has_no_slope():
    loads = Loads("3 * t + n * (j + 1)", "(n + 1) * t", "t * t", "n * (t + 1) - t * n")
    position = loads.algebra.term(loads.symbols["t"])
    assert [offset.slope(position) for offset in loads.offsets] == [3, None, None, 0]


def test_two_reads_of_memory_do_not_cancel():
    first, second = Loads("n * (key[t] + 1)", "n * key[t] + n").offsets
    assert len(first.plus(second, -1).terms) == 2


def test_an_exact_product_of_a_side_that_wraps_stays_whole():
    (offset,) = Loads("(long) n * (u + 1)").offsets
    assert (len(offset.terms), offset.wraps) == (1, False)


def test_a_linear_form_makes_no_product_that_the_source_does_not():
    """`n * j` may overflow where `n * (j - m)` does not."""
    loads = Loads("n * (j - m)")
    subscript = loads.nodes[0].index
    assert [term.expr for term in loads.algebra.of(subscript).terms] == [subscript]


def random_expression(rng, depth):
    if depth == 0:
        return rng.choice(["n", "m", "j", "t", "g", "u", "(long) n", "1", "2", "(n % 3)"])
    left, right = (random_expression(rng, rng.randrange(depth)) for _ in range(2))
    return f"({left} {rng.choice('+-**')} {right})"


@pytest.mark.parametrize("seed", range(10))
def test_a_polynomial_has_the_value_of_its_subscript(seed):
    rng = random.Random(seed)
    loads = Loads(*(random_expression(rng, 5) for _ in range(40)))
    values = {
        each: build.literal(rng.randint(0 if name == "u" else -3, 3), each.type)
        for name, each in loads.symbols.items()
        if each.type.is_integer
    }

    def value(term):
        if term.factors:
            return math.prod(map(value, term.factors))
        return walk.rewrite(term.expr, walk.substituting(values)).value

    assert any(term.factors for offset in loads.offsets for term in offset.terms)
    for node, offset in zip(loads.nodes, loads.offsets, strict=True):
        expected = walk.rewrite(node.index, walk.substituting(values)).value
        if expected is not None:  # C leaves an overflow undefined.
            error = offset.constant + sum(factor * value(term) for term, factor in offset.terms.items()) - expected
            assert (error % offset.modulus if offset.wraps else error) == 0, node.span.text
