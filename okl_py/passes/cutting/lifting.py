"""Finds the statements of `@inner` loops that must not be lifted out of them, even if all positions run them alike.

The whole block runs a lifted statement, even if no position would have got there, and at a moment that the barriers
were not placed for. So it must be unable to fail where it might not be reached, and read no memory that may change.
"""

from __future__ import annotations

from okl_py.analysis.facts import Facts
from okl_py.tree import nodes as n
from okl_py.tree import walk


def unliftable(facts: Facts) -> set[n.Stmt]:
    """The statements that the cutter must treat as differing between positions."""
    written = {access.cell for access in facts.accesses if access.writes}
    found: set[n.Stmt] = set()

    def visit(body: n.Body, is_inner: bool, is_reached: bool) -> None:
        """`is_reached` says that some position is sure to run the body whenever the block comes by."""
        for statement in body:
            read = [access.cell for access in facts.frame.accesses(statement) if access.cell.is_memory]
            is_unsafe = not is_reached and (bool(read) or _may_fail(facts, statement))
            if is_inner and (
                is_unsafe
                or _is_target_of_jumps(statement)
                or any(cell.may_alias(other) for cell in read for other in written)
            ):
                found.add(statement)
            if isinstance(statement, n.ParallelLoop) and statement.level is n.Level.INNER:
                visit(statement.body, True, is_reached and (statement.count.value or 0) > 0 and not statement.limit)
            else:
                is_unconditional = not is_inner or isinstance(statement, n.Block)
                visit(walk.substatements(statement), is_inner, is_reached and is_unconditional)
                if isinstance(statement, n.Loop) and is_reached:
                    found.difference_update(statement.init)
                    visit(statement.init, is_inner, True)

    visit(facts.body, False, True)
    return found


def _is_target_of_jumps(statement: n.Stmt) -> bool:
    """Whether a statement is a switch, or a loop with a `break` or a `continue`.

    structure.py has rewritten those that hold a barrier. The others must stay whole, so their variables must too.
    """
    if not isinstance(statement, n.Loop | n.ParallelLoop):
        return isinstance(statement, n.Switch)
    return walk.has_jump_out(statement.body)


def _may_fail(facts: Facts, statement: n.Stmt) -> bool:
    """Whether a statement's own expressions may trap, or it is a loop that may never end."""
    if any(map(walk.may_trap, walk.expressions(statement))):
        return True
    if not isinstance(statement, n.Loop) or statement in facts.definitions.counted:
        return False
    counters = walk.declared_in(statement.init)
    uses_only_counters = walk.symbols_in(*statement.init, *walk.expressions(statement)).keys() <= counters
    return not (counters and uses_only_counters) or any(
        a.writes and a.cell.symbol in counters for a in facts.frame.within(statement.body)
    )
