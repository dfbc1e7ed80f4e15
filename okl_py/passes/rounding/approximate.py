"""Under `fast_math`, writes the divisions and the commonest functions of `float`s with seven quick builtins.

    y[i] = exp(x[i] - top) / sum;

becomes

    y[i] = quick_exp2((x[i] - top) * 1.44269502f) * quick_reciprocal(sum);

Each dialect spells those as its backend's approximations; see backends/dialects/approximations.py. No flag is needed,
so nothing else changes: no sum is reordered, and infinities and NaNs keep their meaning. All variants give the same
bits, because this is decided before there are any, and because no pass works out a quick builtin of a constant.

What the host works out too must have the same value on the device. So the headers of parallel loops stay exact, and so
does a whole nest whose launch is sized by other code of its own.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import replace
from functools import cache, partial

from okl_py.diagnostics import NOWHERE, Span
from okl_py.passes.compilation import Compilation, Site, each_nest
from okl_py.plan import Nest, Remark
from okl_py.tree import build, helpers, walk
from okl_py.tree import nodes as n
from okl_py.tree.arithmetic import single
from okl_py.tree.types import CONST, FLOAT, VOID, Pointer, Type

_LEAST_NORMAL = 2.0**-126


def approximate(compilation: Compilation) -> Compilation:
    if not compilation.options.fast_math:
        return compilation
    copies: helpers.Copies = {}
    return each_nest(lambda site: _approximated(site, copies))(compilation)


def _approximated(site: Site, copies: helpers.Copies) -> Nest:
    parallel = walk.parallel_loops([site.loop])
    if any(map(_quick, walk.walk_with_helpers(*site.plan.setup))) and not all(
        _is_sized_by_header(site, each) for each in parallel
    ):
        reason = "the host must size the launch by some of the nest's own divisions or functions"
        return replace(site.nest, remarks=(*site.nest.remarks, Remark("fast_math", False, reason)))
    # A part of a header is known by its span, since earlier passes have copied some into ordinary statements.
    # Those of a block-stride loop are left only in final declarations.
    moved = [each for each in walk.statements([site.loop]) if isinstance(each, n.Declare) and each.final]
    parts = walk.walk(*(part for header in (*parallel, *moved) for part in walk.expressions(header)))
    exact = {part.span for part in parts if isinstance(part, n.Call) or _quick(part)}
    return replace(site.nest, variants=(site.with_body(*_rewritten(site.variant.body, exact, copies)),))


def _is_sized_by_header(site: Site, loop: n.ParallelLoop) -> bool:
    """Whether the host finds the extent of a loop without following any other code of the nest."""
    if loop.count.value is not None or not loop.iterator.name:
        return True
    return site.facts.on_host(loop.count) is not None and not any(
        map(walk.may_divide_by_zero, walk.walk(loop.distance))
    )


def _rewritten(body: n.Body, exact: set[Span], copies: helpers.Copies) -> n.Body:
    """The language's own helpers stay exact, since those for complex and random numbers count on it."""

    def visit(node: n.Node) -> n.Node:
        if isinstance(node, n.Expr) and (node.span in exact or node.value is not None):
            return node
        node = walk.map_children(node, visit)
        if isinstance(node, n.Call) and not node.function.library:
            copy = helpers.rewritten(node.function, copies, lambda inner: _rewritten(inner, set(), copies))
            return helpers.calling(node, copy)
        return _quick(node) or node

    return walk.rewrite_body(body, visit)


def _quick(node: n.Node) -> n.Expr | None:
    """The quick form of one operation, if it has one."""
    match node:
        case n.Binary(op="/", value=None) if node.type is FLOAT:
            return _quotient(node.left, node.right)
        case n.Assign(op="/") if build.binary("/", node.target, node.source).type is FLOAT:
            return replace(node, op="*", source=_reciprocal(node.source))
        case n.Builtin(value=None, arguments=(first, *_)) if first.type is FLOAT and node.name in _FUNCTIONS:
            return _FUNCTIONS[node.name](*node.arguments)
    return None


def _builtin(name: str, argument: n.Expr) -> n.Expr:
    return build.builtin(f"quick_{name}", FLOAT, argument, span=argument.span)


def _times(value: n.Expr, factor: float) -> n.Expr:
    return build.binary("*", value, build.literal(single(factor), FLOAT), value.span)


def _quotient(dividend: n.Expr, divisor: n.Expr) -> n.Expr:
    reciprocal = _reciprocal(divisor)
    return reciprocal if dividend.value == 1 else build.binary("*", dividend, reciprocal, dividend.span)


def _reciprocal(divisor: n.Expr) -> n.Expr:
    divisor = build.converted(divisor, FLOAT)
    if divisor.value is not None and _LEAST_NORMAL <= abs(divisor.value) <= 1 / _LEAST_NORMAL:
        return build.literal(single(1 / divisor.value), FLOAT)
    if isinstance(divisor, n.Builtin) and divisor.name == "quick_sqrt":
        return _builtin("rsqrt", divisor.arguments[0])
    return _builtin("reciprocal", divisor)


def _calling(helper: Callable[[], n.Function]) -> Callable[..., n.Expr]:
    """For a function whose quick form uses an argument twice, and so is a helper."""
    return lambda *arguments: n.Call(arguments[0].span, helper().result, None, helper(), arguments)


def _parameters(**types: Type) -> tuple[n.Symbol, ...]:
    return tuple(n.Symbol(name, type, CONST, n.Storage.PARAMETER) for name, type in types.items())


@cache
def _tangent() -> n.Function:
    (x,) = parameters = _parameters(x=FLOAT)
    value = _quotient(*(_builtin(name, build.variable(x)) for name in ("sin", "cos")))
    return n.Function("quick_tan", FLOAT, parameters, body=(n.Return(NOWHERE, value),))


@cache
def _sine_and_cosine() -> n.Function:
    x, *results = parameters = _parameters(x=FLOAT, sine=Pointer(FLOAT), cosine=Pointer(FLOAT))
    stores = [
        build.assign(build.dereference(build.variable(result)), _builtin(name, build.variable(x)))
        for result, name in zip(results, ("sin", "cos"), strict=True)
    ]
    return n.Function("quick_sincos", VOID, parameters, body=tuple(stores))


@cache
def _power() -> n.Function:
    """The exponent of two is a NaN for a negative base and for the likes of `pow(0, 0)`, which need the exact `pow`."""
    parameters = _parameters(x=FLOAT, y=FLOAT)
    x, y = map(build.variable, parameters)
    definition, exponent = build.define("exponent", build.binary("*", y, _builtin("log2", x)))
    exact = build.builtin("pow", FLOAT, walk.copy(x), walk.copy(y))
    value = build.conditional(build.binary("==", exponent, exponent), _builtin("exp2", exponent), exact)
    return n.Function("quick_pow", FLOAT, parameters, body=(definition, n.Return(NOWHERE, value)))


def _quick_power(base: n.Expr, exponent: n.Expr) -> n.Expr | None:
    """The backends' compilers multiply out a square, which is quicker still."""
    return None if exponent.value == 2 else _calling(_power)(base, exponent)


_FUNCTIONS: dict[str, Callable[..., n.Expr | None]] = {
    **{name: partial(_builtin, name) for name in ("sqrt", "rsqrt", "exp2", "log2", "sin", "cos")},
    "exp": lambda x: _builtin("exp2", _times(x, math.log2(math.e))),
    "exp10": lambda x: _builtin("exp2", _times(x, math.log2(10))),
    "log": lambda x: _times(_builtin("log2", x), math.log(2)),
    "log10": lambda x: _times(_builtin("log2", x), math.log10(2)),
    "tan": _calling(_tangent),
    "sincos": _calling(_sine_and_cosine),
    "pow": _quick_power,
}
