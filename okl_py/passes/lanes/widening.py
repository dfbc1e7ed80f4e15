"""Rewrites the body of a loop so that it runs several consecutive iterations at once, one in each lane of a vector.

    const int id = 35 * e + n;                   const int id = 35 * e + n;               // that of the first lane
    const double a = u[id], b = u[map[id]];      const double4 a = load(&u[id]), b = each(u[map[id + lane]]);
    if (a < 0) flags[id] = 1;                    for (lane = 0; lane < 4; ++lane) if (a[lane] < 0) flags[id + lane] = 1;

It is legal because the iterations are independent, and each lane makes the operations of its own in their order.
Whatever has no form for vectors is run lane by lane, so a lane touches no memory that its iteration would not.
If there are fewer iterations than lanes, the spare lanes repeat the last one and store nothing. So they meet no value
that the source does not, and cannot trap.
"""

from __future__ import annotations

from okl_py.passes.lanes import effects
from okl_py.passes.lanes.storage import LaneStorage
from okl_py.passes.lanes.strides import Strides
from okl_py.tree import build, places, walk
from okl_py.tree import nodes as n
from okl_py.tree.arithmetic import COMPARISONS
from okl_py.tree.types import (
    BOOL,
    INT,
    LONG,
    VOID,
    Record,
    Scalar,
    Type,
    common,
    lanes_of,
)

_ARITHMETIC = "+", "-", "*", "/"
_FUNCTIONS = {"multiply_add", "fma", "sqrt", "fabs", "min", "max", "fmin", "fmax"}
"""These have forms for vectors that give the very bits of those for numbers, and so has each quick builtin."""
_THIS_LANE = build.builtin("this_lane", INT)


class Widening:
    def __init__(self, body: n.Body, strides: Strides, lanes: int, used: int) -> None:
        """The vectors have so many `lanes`, of which the first `used` have iterations of their own."""
        self._source, self._strides, self._lanes, self._used = body, strides, lanes, used
        self._storage = LaneStorage(body, strides, lanes, used)

    def body(self) -> n.Body:
        return self._body(self._source)

    # Expressions

    def _vector(self, expr: n.Expr, real: Type) -> n.Expr:
        """The values of an expression in all lanes, converted to a real type."""
        value = self._operand(expr, real)
        return self._builtin("lanes_of_one", real, value) if value.type is real else value

    def _operand(self, expr: n.Expr, real: Type) -> n.Expr:
        """As `_vector`, but a value that is the same in all lanes stays one number."""
        if self._strides.of(expr) == 0:
            return build.converted(expr, real)
        if expr.type.is_float and (vector := self._computed(expr)):
            return vector if expr.type is real else self._builtin("lanes_converted", real, vector)
        return self._builtin("lanes_each", real, self._count, build.converted(self._storage.at(expr, _THIS_LANE), real))

    def _computed(self, expr: n.Expr) -> n.Expr | None:
        """A real that differs between the lanes, by operations on whole vectors if there are such."""
        real = expr.type
        match expr:
            case n.Variable() | n.Index() | n.Dereference() | n.Member():
                first = self._storage.first_of_neighbours(expr)
                return (
                    self._builtin("lanes_load", real, first, self._count) if first else self._storage.whole_vector(expr)
                )
            case n.Cast():
                return self._vector(expr.operand, real)
            case n.Unary(op="+" | "-"):
                return build.unary(expr.op, self._vector(expr.operand, real), expr.span)
            case n.Binary(op=op) if op in _ARITHMETIC:
                return build.binary(op, self._operand(expr.left, real), self._operand(expr.right, real), expr.span)
            case n.Builtin(name="rsqrt" | "quick_rsqrt"):
                root = self._builtin("sqrt", real, self._vector(expr.arguments[0], real))
                return build.binary("/", build.converted(build.ONE, real), root)
            case n.Builtin(name=name) if name in _FUNCTIONS or name.startswith("quick_"):
                return self._builtin(name, real, *(self._vector(each, real) for each in expr.arguments))
            case n.Conditional():
                return self._chosen(expr)
        return None

    def _chosen(self, choice: n.Conditional) -> n.Expr | None:
        """Lanes that disagree have both values worked out, so those must be at hand already."""
        test, real = choice.condition, choice.type
        if self._strides.of(test) == 0:
            return build.conditional(test, self._vector(choice.then, real), self._vector(choice.otherwise, real))
        are_at_hand = _is_at_hand(choice.then, real) and _is_at_hand(choice.otherwise, real)
        if not (are_at_hand and isinstance(test, n.Binary) and test.op in COMPARISONS):
            return None
        left, right = test.left.type, test.right.type
        if not (isinstance(left, Scalar) and isinstance(right, Scalar) and common(left, right) is real):
            return None
        lanes = build.binary(test.op, self._vector(test.left, real), self._vector(test.right, real))
        return build.conditional(lanes, self._vector(choice.then, real), self._vector(choice.otherwise, real))

    def _builtin(self, name: str, real: Type, *arguments: n.Expr) -> n.Expr:
        assert isinstance(real, Scalar)
        return build.builtin(name, lanes_of(real, self._lanes), *arguments)

    @property
    def _count(self) -> n.Expr:
        return build.literal(self._used)

    # Statements

    def _body(self, body: n.Body) -> n.Body:
        """Neighbouring statements that run lane by lane share their loop."""
        done: list[n.Stmt] = []
        waiting: list[n.Stmt] = []
        for statement in body:
            if isinstance(statement, n.Declare) and (stored := self._storage.symbols.get(statement.symbol)):
                if statement.init and statement.symbol in self._storage.vectors:
                    new: n.Body | None = (
                        n.Declare(statement.span, stored, self._vector(statement.init, statement.symbol.type)),
                    )
                else:
                    done.append(n.Declare(statement.span, stored))
                    if not statement.init:
                        continue
                    statement = build.assign(build.variable(statement.symbol), statement.init)
                    new = self._statement(statement)
            else:
                new = self._statement(statement)
            if new is None:
                waiting.append(statement)
            else:
                done += *self._lane_by_lane(*waiting), *new
                waiting = []
        return *done, *self._lane_by_lane(*waiting)

    def _lane_by_lane(self, *body: n.Stmt) -> n.Body:
        lane, plain = n.Symbol("lane", INT), walk.declared_in(body)
        body = walk.rewrite_body(body, lambda node: self._storage.in_lane(node, build.variable(lane), plain))
        return (build.counted(lane, self._count, body, body[0].span),) if body else ()

    def _statement(self, statement: n.Stmt) -> n.Body | None:
        """The statement for all lanes at once, or None if it must run lane by lane."""
        if statement in self._strides.apart:
            return None
        if isinstance(statement, n.If) and statement in self._strides.forks:
            return self._fork(statement)
        if store := effects.as_store(statement):
            return self._store(statement, store)
        return (
            walk.with_body(statement, self._body(statement.body))
            if isinstance(statement, n.Loop)
            else walk.map_bodies(statement, self._body),
        )

    def _store(self, statement: n.Stmt, store: n.Assign) -> n.Body | None:
        target, symbol, strides = store.target, places.of(store.target).variable, self._strides
        if symbol in strides.own and symbol not in self._storage.symbols:
            return (statement,)
        if not store.op and strides.of_address(target) == strides.of(store.source) == 0:
            return (statement,)
        if not target.type.is_float:
            return self._interleaved(store)
        value = build.binary(store.op, walk.copy(target), store.source) if store.op else store.source
        if vector := self._storage.whole_vector(target):
            if store.op and value.type is target.type:
                return (build.assign(vector, self._operand(store.source, target.type), store.op),)
            return (build.assign(vector, self._vector(value, target.type)),)
        if first := self._storage.first_of_neighbours(target):
            stored = build.builtin("lanes_store", VOID, first, self._vector(value, target.type), self._count)
            return (n.Evaluate(statement.span, stored),)
        return self._scattered(store)

    def _interleaved(self, store: n.Assign) -> n.Body | None:
        """The store of two or four reals that make up a struct, where the lanes' structs are neighbours."""
        record, source = store.target.type, store.source
        if not (isinstance(record, Record) and isinstance(source, n.Braces) and self._used == self._lanes):
            return None
        real, count = record.fields[0].type, len(source.items)
        is_plain = (
            real.is_float and all(each.type is real for each in record.fields) and count * real.size == record.size
        )
        if not (is_plain and count in (2, 4) and self._strides.of_address(store.target) == record.size):
            return None
        first = build.address_of(build.member(self._storage.at(store.target, build.ZERO), record.fields[0]))
        vectors = (self._vector(item, real) for item in source.items)
        return (n.Evaluate(store.span, build.builtin("lanes_interleave", VOID, first, *vectors)),)

    def _scattered(self, store: n.Assign) -> n.Body | None:
        """The values are worked out in a vector, and go to their places one by one."""
        source = store.source
        if not (source.type.is_float and walk.children(source) and self._strides.of(source) is None):
            return None
        if build.is_lvalue(source) or not (vector := self._computed(source)):
            return None
        declaration, values = build.define("values", vector)
        lane = build.variable(counter := n.Symbol("lane", INT))
        one = build.assign(
            self._storage.at(store.target, lane), build.builtin("lane", source.type, values, lane), store.op
        )
        return (n.Block(store.span, (declaration, build.counted(counter, self._count, (one,), store.span))),)

    def _fork(self, branch: n.If) -> n.Body | None:
        """Where all lanes take a branch it runs in vectors, if that is likely or would save much."""
        tests = [(self._at_both_ends(part), part) for part in build.conjuncts(branch.condition)]
        has_loops = any(isinstance(each, n.Loop) for each in walk.statements([branch]))
        if not (has_loops or all(quick for quick, _ in tests)):
            return None
        all_take_it = build.all_of(*(quick or self._in_all_lanes(part) for quick, part in tests))
        otherwise = self._lane_by_lane(branch)
        if branch.otherwise:
            none_takes_it = self._in_all_lanes(build.unary("!", branch.condition))
            otherwise = (n.If(branch.span, none_takes_it, self._body(branch.otherwise), otherwise),)
        return (n.If(branch.span, all_take_it, self._body(branch.body), otherwise),)

    def _at_both_ends(self, test: n.Expr) -> n.Expr | None:
        """The test for all lanes, if it holds in all wherever it does in the first and the last."""
        if self._strides.of(test) == 0:
            return test
        if not (isinstance(test, n.Binary) and test.op in ("<", "<=", ">", ">=")):
            return None
        left, right = (self._strides.of(side) if side.type in (INT, LONG) else None for side in (test.left, test.right))
        if left is None or right is None:
            return None
        is_hardest_last = (left > right) == (test.op[0] == "<")
        return self._storage.at(test, build.literal(self._used - 1 if is_hardest_last else 0))

    def _in_all_lanes(self, test: n.Expr) -> n.Expr:
        return build.builtin("lanes_all", BOOL, self._count, self._storage.at(test, _THIS_LANE))


def _is_at_hand(value: n.Expr, real: Type) -> bool:
    """Whether evaluating an expression as a `real` neither loads nor raises an exception of floating point."""
    if isinstance(value, n.Unary) and value.op == "-":
        return _is_at_hand(value.operand, real)
    return value.value is not None or (isinstance(value, n.Variable) and value.type is real)
