"""What the reader of conditions and the control contexts say, and what `Bounds` makes of both."""

import itertools

import pytest

from okl_py.analysis.bounds import Bounds
from okl_py.analysis.conditions import conjuncts
from okl_py.analysis.contexts import ControlContexts
from okl_py.tree import build, walk
from okl_py.tree import nodes as n
from tests.support.stages import nest, planned_site

PARAMETERS = "const int n, const int m, const unsigned u, const long w, const float f, int *a"
OPERATORS = ["<", "<=", ">", ">=", "==", "!="]


def site_of(body):
    return planned_site(nest(f"T{{ {body} }}", PARAMETERS))


def read(condition, holds=True):
    facts = site_of(f"if ({condition}) a[32 * g + t] = 1;").facts
    test = next(each.condition for each in walk.statements(facts.body) if isinstance(each, n.If))
    return test, facts.conditions().comparison(test, holds)


def store_in(site):
    return next(each for each in walk.statements(site.variant.body) if isinstance(each, n.Evaluate))


@pytest.mark.parametrize("holds", [True, False])
@pytest.mark.parametrize("op", OPERATORS)
@pytest.mark.parametrize("shape", ["n OP m", "!(2 * n OP m - 1)", "n - 1u OP m", "(unsigned) (n + 1) OP (long) m"])
def test_a_comparison_means_what_c_does_wherever_its_provisos_hold(shape, op, holds):
    test, comparison = read(shape.replace("OP", op), holds)
    checked = 0
    for numbers in itertools.product(range(-3, 4), repeat=2):
        values = dict(zip(walk.symbols_in(test), map(build.literal, numbers), strict=True))

        def value(expr, values=values):
            return walk.rewrite(expr, walk.substituting(values)).value

        if all(0 <= value(form.expression()) <= most for form, most in comparison.provisos):
            is_met = all(value(form.expression()) <= 0 for form in comparison.inequalities())
            if comparison.op == "!=":
                is_met = value(comparison.left.expression()) != value(comparison.right.expression())
            assert is_met == (bool(value(test)) == holds)
            checked += 1
    assert checked >= 9


@pytest.mark.parametrize(
    ("condition", "provisos"),
    [("n < m", 0), ("u < w", 0), ("(short) n < m", 0), ("n < u", 2), ("(int) (u + 1) < n", 1), ("n < (size_t) w", 2)],
)
def test_only_a_side_that_may_wrap_has_a_proviso(condition, provisos):
    assert len(read(condition)[1].provisos) == provisos


@pytest.mark.parametrize("condition", ["f < 1", "a != 0", "(long) (u - 1) + 1 < w"])
def test_some_tests_are_not_read(condition):
    assert read(condition)[1] is None


def test_conjuncts_come_in_the_order_of_evaluation():
    test, _ = read("!(n < 1 || !(m < 2 && w < 3))")
    assert [(part.right.value, holds) for part, holds in conjuncts(test)] == [(1, False), (2, True), (3, True)]
    assert len(list(conjuncts(test, False))) == 1


@pytest.mark.parametrize(
    ("body", "positions"),
    [
        ("if (t >= 4 && t < 9) STORE", (4, 8)),
        ("if (t < 9) {} else STORE", (9, 31)),
        ("if (t < 4 || t > 9) continue; STORE", (4, 9)),
        ("if (t < 4 || t > 9) STORE", (0, 31)),
        ("if (!t) STORE", (0, 0)),
        ("for (int k = 0; k < n; ++k) { if (t > 5) break; STORE }", (0, 5)),
        ("if (t + 1u < 8) STORE", (0, 6)),
        ("if (t - 1u > 8) STORE", (0, 31)),
        ("if (t >= 1 && t - 1u > 8) STORE", (10, 31)),
        ("if ((long) (t - 1u) + 1 > 8) STORE", (0, 31)),
        ("const size_t wide = t + 1u; if (wide < 8) STORE", (0, 6)),
        ("switch (n) { case 0: if (t > 5) break; STORE }", (0, 5)),
        ("switch (n) { case 0: if (t > 5) break; case 1: STORE }", (0, 31)),
        ("if (n) goto in; if (t < 9) { in: STORE }", (0, 31)),
    ],
)
def test_the_positions_that_reach_a_statement(body, positions):
    site = site_of(body.replace("STORE", "a[32 * g + t] = 1;"))
    bounds = Bounds(site.facts, site.plan.extents)
    assert bounds.of_term(bounds.positions[0], bounds.at(store_in(site))) == positions


def test_only_a_plain_continue_leaves_a_sufficient_guard():
    site = site_of(
        "for (int k = 0; k < n; ++k) { if (k == 1) continue; if (k == 2) break; if (k == 3) { if (m) continue; }"
        " if (k == 4) a[32 * g + t] = 1; }"
    )
    context = site.facts.contexts.of(store_in(site))
    guards = [(guard.test and guard.test.right.value, guard.holds, guard.is_sufficient) for guard in context.guards]
    assert guards == [(1, False, True), (2, False, False), (None, True, False), (4, True, True)]
    assert [type(loop.statement) for loop in context.loops] == [n.ParallelLoop, n.ParallelLoop, n.Loop]


def test_a_node_in_two_places_has_only_the_guards_of_both():
    (outer, _), (inner, _), store = read("n < 1"), read("m < 1"), store_in(site_of("a[32 * g + t] = 1;"))
    both_arms = n.If(store.span, inner, (store,), (store,))
    contexts = ControlContexts((n.If(store.span, outer, (both_arms,)),))
    assert [guard.test for guard in contexts.of(store).guards] == [outer]
