"""An `@atomic` statement has one atomic update. Another write to memory within it would only look atomic."""

from __future__ import annotations

from okl_py.analysis.points_to import Frame
from okl_py.diagnostics import TranslationError
from okl_py.tree import build, walk
from okl_py.tree import nodes as n


def check_atomics(kernel: Frame) -> None:
    for frame in kernel.reached():
        for statement in walk.statements(frame.body):
            if isinstance(statement, n.Atomic):
                _check(frame, statement)


def _check(frame: Frame, atomic: n.Atomic) -> None:
    kind = "a @reduce" if atomic.reduces else "an @atomic"
    message = f"this writes to memory within {kind} statement, but is not atomic; make it a statement of its own"
    for node in walk.walk(atomic):
        if _is_plain_write(frame, node):
            raise TranslationError(message, node.span)
        if isinstance(node, n.Call) and node in frame.callees:
            for callee in frame.callees[node].reached():
                for inner in walk.walk(*callee.body):
                    if _is_plain_write(callee, inner):
                        raise TranslationError(message, node.span, [("the write", inner.span)])


def _is_plain_write(frame: Frame, node: n.Node) -> bool:
    if not isinstance(node, n.Assign | n.Increment):
        return False
    return any(cell.is_memory for cell, _ in frame.targets(build.address_of(node.target)))
