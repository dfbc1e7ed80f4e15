"""How a kernel on a CPU stops at a failed `assert` or allocation, and says why.

The failure throws its static message, which unwinds helpers and frees buffers. An exception must not leave an
OpenMP region, so each tile catches its own, and the tiles that have not begun are skipped.
"""

from __future__ import annotations

import re
from dataclasses import replace

from okl_py.backends.c.dialect import PLAIN_CHAR
from okl_py.backends.c.printing import Printing
from okl_py.diagnostics import NOWHERE
from okl_py.tree import build, walk
from okl_py.tree import nodes as n
from okl_py.tree.types import BOOL, CONST, VOID, Pointer

BUILTINS = {
    "has_failed": "__atomic_load_n(&{0}, __ATOMIC_RELAXED)",
    "record_failure": "__atomic_store_n(&{0}, okl_message, __ATOMIC_RELAXED)",
}
SUPPORT = {
    "assert": "void okl_assert(const bool holds, const char *message) {\n  if (!holds) throw message;\n}",
    "buffer": """struct okl_buffer {
  void *const block;
  void *const data;
  explicit okl_buffer(const long bytes)
      : block(__builtin_malloc(bytes + 1024)), data((void *) (((unsigned long) block + 1023) & -1024UL)) {
    if (!block) throw "there is not enough memory for the kernel's own arrays";
  }
  okl_buffer(const okl_buffer &) = delete;
  ~okl_buffer() { __builtin_free(block); }
};""",
}
_MESSAGE = Pointer(PLAIN_CHAR, CONST)
_PARALLEL = re.compile(r"omp parallel for(?:.*collapse\((\d+)\))?")


def can_stop(*body: n.Stmt) -> bool:
    nodes = walk.walk_with_helpers(*body)
    return any(isinstance(node, n.Builtin) and node.name in ("assert", "buffer") for node in nodes)


def returning_failure(printer: Printing, body: n.Body) -> n.Body:
    """The body of a kernel that returns null, or the message of a failure."""
    symbol = n.Symbol("failure", _MESSAGE)
    failure = build.variable(symbol)
    record = n.Evaluate(NOWHERE, build.builtin("record_failure", VOID, failure))
    skip = n.If(NOWHERE, build.builtin("has_failed", BOOL, failure), (n.Continue(NOWHERE),))

    def attempt(body: n.Body) -> n.Stmt:
        return printer.try_block(body, "const char *okl_message", (record,))

    def catching(loop: n.Loop, depth: int) -> n.Loop:
        if depth == 1:
            return replace(loop, body=(skip, attempt(loop.body)))
        (inner,) = loop.body
        assert isinstance(inner, n.Loop), "collapsed loops are nested perfectly"
        return replace(loop, body=(catching(inner, depth - 1),))

    def rewritten(statement: n.Stmt) -> n.Body:
        if isinstance(statement, n.Return):
            return (replace(statement, expr=failure),)
        if isinstance(statement, n.Loop) and (depth := _parallel_depth(statement)):
            return (catching(statement, depth),)
        return (statement,)

    outside_regions = [statement for statement in body if not _parallel_depth(statement)]
    body = walk.map_statements(body, rewritten)
    if can_stop(*outside_regions):
        body = (attempt(body),)
    return (n.Declare(NOWHERE, symbol, build.zero(_MESSAGE, NOWHERE)), *body, n.Return(NOWHERE, failure))


def _parallel_depth(statement: n.Stmt) -> int:
    """How many loops, from this statement inwards, OpenMP's threads share out."""
    pragmas = statement.pragmas if isinstance(statement, n.Loop) else ()
    return next((int(found[1] or 1) for found in map(_PARALLEL.match, pragmas) if found), 0)
