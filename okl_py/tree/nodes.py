"""The nodes of the typed tree. Passes never change a node; they build a new one."""

from __future__ import annotations

from dataclasses import dataclass, field
from enum import Enum
from typing import TypeVar, dataclass_transform

from okl_py.diagnostics import NOWHERE, Span
from okl_py.tree.arithmetic import Number
from okl_py.tree.types import PLAIN, Field, Qualifiers, Space, Type

T = TypeVar("T")


@dataclass_transform(eq_default=False, frozen_default=True)
def node(cls: type[T]) -> type[T]:
    """Make a node class. The type checker holds it frozen; doing so at run time would triple its cost."""
    cls.__doc__ = cls.__doc__ or cls.__name__  # Or `dataclass` writes one, which takes a third of its time.
    return dataclass(slots=True, eq=False, repr=False)(cls)


class Storage(Enum):
    LOCAL = "local"
    PARAMETER = "parameter"
    SHARED = "shared"
    EXCLUSIVE = "exclusive"
    FILE = "file"
    ENUMERATOR = "enumerator"


@dataclass(slots=True, eq=False, repr=False)
class Symbol:
    """A variable. Its identity tells it from others; printers make the names unique.

    It holds what its declaration says, and nothing of how it is used: analysis/definitions.py reads that off the tree.
    """

    name: str
    type: Type
    qualifiers: Qualifiers = PLAIN
    storage: Storage = Storage.LOCAL
    span: Span = NOWHERE
    value: Number | None = None
    """Set for a constant number."""
    contents: Expr | None = None
    """Set for a variable at file scope, and for a const array of constants."""
    range: tuple[int, int] | None = None
    """Set for an integer that holds only part of its type's range."""
    restrict: bool = False
    points_into: Space | None = None
    """What `@globalPtr` or `@shared` says of a pointer."""
    alignment: int = 0
    """Set if the source asks for more than the type's own."""
    was_plain: bool = False
    """Set if the compiler has made it `@shared`. The user's own barriers were not placed with it in mind."""
    dim: tuple[Expr | None, ...] = ()
    """For a kernel's parameter, its entry in `Program.dims`. Nothing holds an index to it, so it is only a hint."""

    @property
    def is_constant(self) -> bool:
        return self.value is not None or self.contents is not None


@dataclass(slots=True, eq=False, repr=False)
class Function:
    name: str
    result: Type
    parameters: tuple[Symbol, ...]
    span: Span = NOWHERE
    body: Body | None = None
    is_kernel: bool = False
    library: str = ""
    """For a helper that stands for an operator or a function of the language, its name in the compiler's library."""
    fp_contract: bool = True
    """False for a kernel whose source has a pragma that forbids fused multiply-adds."""


@dataclass(slots=True, eq=False, repr=False)
class Program:
    kernels: list[Function] = field(default_factory=list)
    helpers: list[Function] = field(default_factory=list)
    directives: list[str] = field(default_factory=list)
    """File-scope `#include` and `#pragma` lines that are meant for the backend."""
    foreign_names: set[str] = field(default_factory=set)
    dims: dict[Symbol, tuple[Expr | None, ...]] = field(default_factory=dict)
    """The sizes in the `@dim` of a kernel's parameter, the slowest first."""


@node
class Node:
    span: Span


# Expressions. Conversions that C makes by itself have no node.


@node
class Expr(Node):
    type: Type
    value: Number | None
    """Set for a constant expression."""


@node
class Literal(Expr):
    text: str
    """The user's spelling, or empty."""


@node
class String(Expr):
    data: bytes


@node
class Variable(Expr):
    symbol: Symbol


@node
class Unary(Expr):
    op: str
    operand: Expr


@node
class Dereference(Expr):
    pointer: Expr


@node
class AddressOf(Expr):
    """The address of an lvalue, or of a temporary copy of any other value."""

    operand: Expr


@node
class Increment(Expr):
    op: str
    target: Expr
    prefix: bool


@node
class Binary(Expr):
    op: str
    left: Expr
    right: Expr


@node
class Assign(Expr):
    op: str
    """The operator of a compound assignment, without its `=`; empty for a plain one."""
    target: Expr
    source: Expr


@node
class Conditional(Expr):
    condition: Expr
    then: Expr
    otherwise: Expr


@node
class Cast(Expr):
    operand: Expr


@node
class Index(Expr):
    base: Expr
    index: Expr
    dim_order: tuple[int, ...] = ()
    """For an access through a `@dim`, its axes from the fastest. `index` was then built as `i + X * (j + Y * k)`."""


@node
class Member(Expr):
    base: Expr
    field: Field


@node
class Call(Expr):
    function: Function
    arguments: tuple[Expr, ...]


@node
class Builtin(Expr):
    """A call of the math library, or of an operation that each dialect spells in its own way."""

    name: str
    arguments: tuple[Expr, ...]


@node
class Foreign(Expr):
    """A name that only the backend's compiler knows, and its arguments if it is called."""

    name: str
    arguments: tuple[Expr, ...]
    called: bool


@node
class Braces(Expr):
    """An aggregate's value: one item for each leading element or field, the rest being zero."""

    items: tuple[Expr, ...]


# Statements.


@node
class Stmt(Node):
    pass


Body = tuple[Stmt, ...]


@node
class Attribute(Node):
    name: str
    arguments: tuple[Expr | Attribute, ...] = ()
    keywords: tuple[tuple[str, Expr], ...] = ()


@node
class Block(Stmt):
    body: Body


@node
class Declare(Stmt):
    symbol: Symbol
    init: Expr | None = None
    axes: tuple[int, ...] | None = None
    """For a variable with a value for each position in the block, the axes along which it has one."""
    final: bool = False
    """Whether to call it const, although its symbol is not."""


@node
class Evaluate(Stmt):
    expr: Expr


@node
class If(Stmt):
    condition: Expr
    body: Body
    otherwise: Body = ()


@node
class Loop(Stmt):
    """`for`, `while` (no `init`, no `step`) or `do` (`tests_first` is false)."""

    init: Body
    condition: Expr | None
    step: Expr | None
    body: Body
    tests_first: bool = True
    pragmas: tuple[str, ...] = ()
    attributes: tuple[Attribute, ...] = ()
    independent: bool = False
    """Whether no iteration touches memory that another writes."""


@node
class Switch(Stmt):
    subject: Expr
    body: Body


@node
class Case(Stmt):
    value: int | None
    """None for `default`."""


@node
class Label(Stmt):
    name: str


@node
class Goto(Stmt):
    label: str


@node
class Break(Stmt):
    pass


@node
class Continue(Stmt):
    pass


@node
class Return(Stmt):
    expr: Expr | None = None


@node
class Pragma(Stmt):
    text: str


@node
class Asm(Stmt):
    """`pieces` is the statement's text, cut where each operand stands."""

    pieces: tuple[str, ...]
    operands: tuple[Expr, ...]
    outputs: int


OpaqueCode = Foreign | Asm
"""The nodes whose effects only the backend's compiler knows. They may wait, stop the kernel or touch any memory."""


@node
class Atomic(Stmt):
    """An update of `target` that nothing comes between. tree/updates.py says what each kind computes."""

    op: str
    """The operator of a compound assignment; `min` or `max`; empty for an exchange; `<` or `>` to store an operand
    that compares so with the target; or `==` to store it if the target is `expected`."""
    target: Expr
    operand: Expr
    space: Space | None = None
    """The address space of the target, where it is known."""
    expected: Expr | None = None
    result: Expr | None = None
    """A variable of the target's type, which gets its old value."""
    reduces: bool = False
    """Whether it is a `@reduce`, which may be put off, and whose order must be the same in every run."""
    total: int | None = None
    """If it is to be put off until the nest ends, the index of its reduction in the plan's `grid_totals`."""
    group: Expr | None = None
    """If its operand is the whole of a tile's share of that reduction, the number under which that is stored."""
    joins: bool = False
    """Whether it stands for the join of a block: each position makes it once, with the total of its own terms."""
    row_axes: tuple[int, ...] = ()
    """If it is a reduction with one place for each row of the block, the axes that a row runs along."""


@node
class Barrier(Stmt):
    scope: str = "block"
    """`warp`, `block` or `cluster`."""
    fences: frozenset[Space] = frozenset({Space.SHARED, Space.GLOBAL})
    reason: str = ""
    """The hazard for which the compiler added it; empty if the user wrote it."""


class Level(Enum):
    OUTER = "outer"
    INNER = "inner"


@node
class ParallelLoop(Stmt):
    """Runs `body` with `iterator = start + step * position`, for each position below `count`.

    `count` is `distance / stride` rounded up, and is negative or zero for an empty loop. In the inner half of a
    `@tile` loop, `count` is the size that the attribute gives, and positions from `limit` on are past the loop's end.
    """

    level: Level
    axis: int | None
    """None until the axes are numbered."""
    iterator: Symbol
    start: Expr
    step: Expr
    distance: Expr
    stride: Expr
    count: Expr
    body: Body
    limit: Expr | None = None
    requires: tuple[Require, ...] = ()
    attributes: tuple[Attribute, ...] = ()
    from_tile: bool = False
    strip_positions: int = 0
    """If it is not zero, it divides the constant count, and a CPU runs so many positions at a time."""


@node
class Require(Stmt):
    """Host code that refuses the launch unless `condition` holds. Each `{}` in `message` takes a value."""

    condition: Expr
    message: str
    values: tuple[Expr, ...] = ()


@node
class Launch(Stmt):
    """Host code that starts a device kernel on a grid that is not empty. Until it has a grid, it stands for a nest."""

    kernel: str
    grid: tuple[Expr, ...] = ()
    block: tuple[Expr, ...] = ()
    arguments: tuple[Expr, ...] = ()
    chunk_loops: int = 0
    """How many of the loops directly around it cut a grid that may be too large into several launches."""
