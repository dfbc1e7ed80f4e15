"""The tree's verifier takes what the front end builds, and each of its checks can fail."""

from dataclasses import replace
from functools import partial

import pytest

from okl_py.config.options import Options
from okl_py.diagnostics import NOWHERE, Source
from okl_py.frontend.parser import parse
from okl_py.frontend.preprocessor import Preprocessor
from okl_py.frontend.semantics import typed_program
from okl_py.limits import room_to_compile
from okl_py.tree import build, loops, verify, walk
from okl_py.tree import nodes as n
from okl_py.tree.types import CONST, DOUBLE, INT, LONG, PREDECLARED, UNKNOWN, Array, Pointer, Space
from okl_py.tree.verify import MalformedTree

FLOAT2, INT2 = PREDECLARED["float2"], PREDECLARED["int2"]
SYMBOLS = [n.Symbol(*pair) for pair in (("i", INT), ("d", DOUBLE), ("p", Pointer(INT)), ("v", FLOAT2))]
i, d, p, v = map(build.variable, SYMBOLS)
LOCAL, TWO = n.Symbol("local", INT), n.Symbol("two", INT, CONST, value=2)
DECLARE, USE = n.Declare(NOWHERE, LOCAL), build.assign(i, build.variable(LOCAL))
OUTER, INNER = n.Level


def evaluate(expr):
    return [n.Evaluate(NOWHERE, expr)]


def block(*body):
    return n.Block(NOWHERE, body)


def loop(*body, init=(), attributes=()):
    return n.Loop(NOWHERE, init, i, None, body, attributes=attributes)


def parallel(level, axis, *body):
    return loops.over(level, axis, "t", i, body, NOWHERE)


def call(*arguments, type=INT, body=()):
    helper = n.Function("f", INT, (n.Symbol("q", Pointer(INT)),), body=tuple(body))
    return evaluate(n.Call(NOWHERE, type, None, helper, arguments))


def braces(type, *items):
    return evaluate(n.Braces(NOWHERE, type, None, items))


def kernel(source):
    (function,) = typed_program(parse(Preprocessor(Options(), {}).run(Source("k.okl", source))), None).kernels
    return function


MALFORMED = {
    "use before declaration": ([USE, DECLARE], "'local' is not in scope"),
    "use after block": ([block(DECLARE), USE], "not in scope"),
    "use after loop": ([loop(init=(DECLARE,)), USE], "not in scope"),
    "use in other branch": ([n.If(NOWHERE, i, (DECLARE,), (USE,))], "not in scope"),
    "iterator in its count": ([replace(parallel(INNER, 0), iterator=LOCAL, count=USE.expr.source)], "not in scope"),
    "requirement": ([replace(parallel(INNER, 0), requires=(n.Require(NOWHERE, USE.expr, ""),))], "not in scope"),
    "helper sees caller": (call(p, body=evaluate(i)), "'i' is not in scope"),
    "redeclared": ([DECLARE, block(DECLARE)], "declared again"),
    "iterator redeclared": ([replace(parallel(INNER, 0), iterator=i.symbol)], "declared again"),
    "goto": ([n.Goto(NOWHERE, "end")], "no label 'end'"),
    "two labels": ([block(n.Label(NOWHERE, "end")), n.Label(NOWHERE, "end")], "another label"),
    "break": ([loop(parallel(INNER, 0, n.Break(NOWHERE)))], "no ordinary loop or switch"),
    "continue": ([n.Switch(NOWHERE, i, (n.Continue(NOWHERE),))], "no loop takes it"),
    "case": ([n.Switch(NOWHERE, i, (parallel(INNER, 0, n.Case(NOWHERE, 1)),))], "no switch"),
    "variable type": (evaluate(replace(i, type=LONG)), "'long', but 'i' has 'int'"),
    "variable value": (evaluate(replace(i, value=1)), "value 1, but 'i' has None"),
    "constant": ([n.Declare(NOWHERE, TWO, build.ONE)], "is the constant 2"),
    "initialiser": ([n.Declare(NOWHERE, LOCAL, p)], "does not convert"),
    "unary": (evaluate(replace(build.unary("-", build.ONE), operand=i)), "value -1"),
    "binary type": (evaluate(replace(build.binary("+", i, i), left=d)), "operands give 'double'"),
    "binary value": (evaluate(replace(build.binary("+", i, build.ONE), left=build.ONE)), "operands give 2"),
    "conditional": (evaluate(replace(build.conditional(i, i, i), then=d)), "operands give 'double'"),
    "cast": (evaluate(replace(build.cast(build.ONE, LONG), operand=i)), "value 1"),
    "builtin": (evaluate(replace(build.builtin("min", INT, i, i), value=0)), "value 0"),
    "subscript": (evaluate(build.index(p, d)), "integer is needed"),
    "subscripted": (evaluate(build.index(i, i)), "pointer or an array"),
    "element": (evaluate(replace(build.index(p, i), type=DOUBLE)), "operands give 'int'"),
    "dereferenced": (evaluate(build.dereference(i)), "pointer or an array"),
    "pointee": (evaluate(replace(build.dereference(p), type=DOUBLE)), "operands give 'int'"),
    "address": (evaluate(replace(build.address_of(i), operand=d)), r"operands give 'double \*'"),
    "member": (evaluate(build.member(v, INT2.fields[0])), "not a field of 'float2'"),
    "member type": (evaluate(replace(build.member(v, FLOAT2.fields[0]), type=INT)), "its field has 'float'"),
    "target": ([build.assign(build.ONE, i)], "cannot be assigned"),
    "source": ([build.assign(i, v)], "does not convert"),
    "compound": ([build.assign(i, p, "+")], "does not convert"),
    "increment": (evaluate(n.Increment(NOWHERE, INT, None, "++", build.ONE, True)), "cannot be assigned"),
    "atomic": ([n.Atomic(NOWHERE, "+", build.ONE, i)], "cannot be assigned"),
    "arity": (call(), "takes 1 argument"),
    "argument": (call(build.address_of(d)), "does not convert"),
    "result": (call(p, type=LONG), "'f' returns 'int'"),
    "return": (call(p, body=[n.Return(NOWHERE, build.zero(FLOAT2, NOWHERE))]), "does not convert"),
    "many elements": (braces(Array(INT, 1), i, i), "no room for 2"),
    "many fields": (braces(INT2, i, i, i), "no room for 3"),
    "item": (braces(INT2, p), "does not convert"),
    "braced scalar": (braces(INT, i), "not an aggregate"),
    "condition": ([n.If(NOWHERE, v, ())], "neither true nor false"),
    "switch": ([n.Switch(NOWHERE, d, ())], "integer is needed"),
    "count": ([replace(parallel(INNER, 0), count=d)], "integer is needed"),
}


@pytest.mark.parametrize(("body", "message"), MALFORMED.values(), ids=MALFORMED)
def test_a_malformed_tree_is_refused(body, message):
    with pytest.raises(MalformedTree, match=message):
        verify.verify(tuple(body), SYMBOLS)


@pytest.mark.parametrize(
    "body",
    [
        [block(DECLARE, USE), loop(USE, init=(DECLARE,)), DECLARE],
        [n.Goto(NOWHERE, "end"), parallel(INNER, 0, n.Continue(NOWHERE)), block(n.Label(NOWHERE, "end"))],
        evaluate(replace(p, type=Pointer(INT, CONST, Space.SHARED))),
        call(n.Foreign(NOWHERE, UNKNOWN, None, "theirs", (), False)),
    ],
    ids=["sibling scopes", "jumps", "qualifiers and spaces", "unknown type"],
)
def test_what_is_allowed(body):
    verify.verify(tuple(body), SYMBOLS)


@pytest.mark.parametrize(
    ("promise", "kept", "broken"),
    [
        (verify.no_loop_attributes, loop(), loop(attributes=(n.Attribute(NOWHERE, "inner"),))),
        (verify.axes_are_numbered, parallel(OUTER, 0), parallel(OUTER, None)),
        (
            verify.axes_are_numbered,
            parallel(OUTER, 0, parallel(INNER, 0), parallel(INNER, 0)),
            parallel(INNER, 0, block(parallel(INNER, 0))),
        ),
        (
            verify.outer_loops_form_one_chain,
            block(parallel(OUTER, 1, parallel(OUTER, 0)), parallel(OUTER, 0)),
            parallel(OUTER, 1, parallel(OUTER, 0), parallel(OUTER, 0)),
        ),
        (
            verify.outer_loops_form_one_chain,
            loop(parallel(OUTER, 1, parallel(OUTER, 0))),
            parallel(OUTER, 1, loop(parallel(OUTER, 0))),
        ),
        (
            verify.outer_loops_are_outermost,
            parallel(OUTER, 1, block(parallel(OUTER, 0, parallel(INNER, 0)))),
            parallel(OUTER, 1, parallel(INNER, 0, block(parallel(OUTER, 0)))),
        ),
        (
            partial(verify.no_barrier_is_masked, has_every_thread=lambda each: each.axis == 0),
            parallel(INNER, 0, n.Barrier(NOWHERE)),
            parallel(INNER, 1, parallel(INNER, 0, n.Barrier(NOWHERE))),
        ),
        (
            partial(verify.no_barrier_is_masked, has_every_thread=lambda each: True),
            parallel(INNER, 0, n.Barrier(NOWHERE)),
            parallel(INNER, 0, n.Barrier(NOWHERE, reason="the compiler added it")),
        ),
        (
            verify.no_barrier_is_masked,
            parallel(OUTER, 0, n.Barrier(NOWHERE)),
            parallel(INNER, 0, loop(n.Barrier(NOWHERE))),
        ),
        (verify.no_inner_loops, parallel(OUTER, 0), parallel(INNER, 0)),
        (verify.no_parallel_loops, loop(), parallel(INNER, 0)),
    ],
)
def test_a_promise(promise, kept, broken):
    verify.verify((block(kept),), SYMBOLS, [promise])
    verify.verify((block(broken),), SYMBOLS)
    with pytest.raises(MalformedTree):
        verify.verify((block(broken),), SYMBOLS, [promise])


def test_the_message_names_the_node_and_its_place():
    function = kernel("@kernel void k(int *a) {\n  a[0] = 1;\n}")
    with pytest.raises(MalformedTree, match=r"^Variable at k.okl:2:3: 'a' is not in scope$"):
        verify.verify(function.body, ())
    body = walk.rewrite_body(function.body, walk.substituting({function.parameters[0]: p}))
    with pytest.raises(MalformedTree, match=r"^Variable in generated code near k.okl:2:\d+: 'p' is not in scope$"):
        verify.verify(body, ())


def test_deep_trees_and_recursive_helpers():
    with room_to_compile():
        function = kernel(f"""int f(int x) {{ return x ? f(x - 1) : 0; }}
            @kernel void k(int x) {{ {"if (x) ; else " * 600} x = f(x) {"+ x" * 15_000}; }}""")
        verify.verify(function.body, function.parameters)
