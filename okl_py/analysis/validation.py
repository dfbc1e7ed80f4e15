"""The rules of OKL that C's own do not cover, as small named checks."""

from __future__ import annotations

from okl_py.analysis.atomics import check_atomics
from okl_py.analysis.facts import Facts, HostFacts
from okl_py.analysis.points_to import OUTPUT, Access
from okl_py.diagnostics import TranslationError
from okl_py.tree import nodes as n
from okl_py.tree import walk
from okl_py.tree.types import Space

Path = tuple[n.ParallelLoop, ...]
_PER_BLOCK = (n.Storage.SHARED, n.Storage.EXCLUSIVE)


def check_helper(function: n.Function) -> None:
    """A helper has no parallel loops, and none of the attributes that need them."""
    for statement in walk.statements(function.body or ()):
        if isinstance(statement, n.Loop) and statement.attributes:
            what, span = f"@{statement.attributes[0].name}", statement.attributes[0].span
        elif isinstance(statement, n.Declare) and statement.symbol.storage in _PER_BLOCK:
            what, span = f"@{statement.symbol.storage.value}", statement.span
        elif isinstance(statement, n.Barrier):
            what, span = "@barrier", statement.span
        elif isinstance(statement, n.Atomic) and statement.reduces:
            what, span = "@reduce", statement.span
        else:
            continue
        raise TranslationError(f"{what} belongs in a @kernel, and '{function.name}' is not one", span)


def check_placement(kernel: n.Function) -> None:
    """A kernel has a nest, and each attribute and jump stands where it has a meaning."""
    _check_placement(kernel.body or (), ())
    if not walk.parallel_loops(kernel.body or ()):
        raise TranslationError(f"the kernel '{kernel.name}' has no @outer loop", kernel.span)


def _check_placement(body: n.Body, path: Path) -> None:
    labels, gotos = set(), []
    pending = list(reversed(body))
    while pending:
        statement = pending.pop()
        if isinstance(statement, n.ParallelLoop):
            _check_loop(statement, path)
            _check_placement(statement.body, (*path, statement))
            continue
        pending += reversed(walk.substatements(statement))
        if isinstance(statement, n.Label):
            labels.add(statement.name)
        elif isinstance(statement, n.Goto):
            gotos.append(statement)
        else:
            _check_statement(statement, path)
    for goto in gotos:
        if goto.label not in labels:
            raise TranslationError("goto cannot enter or leave a parallel loop", goto.span)


def _check_statement(statement: n.Stmt, path: Path) -> None:
    if isinstance(statement, n.Return) and path:
        message = "return cannot leave a parallel loop, whose iterations have no order; use continue"
        raise TranslationError(message, statement.span)
    if isinstance(statement, n.Barrier | n.Atomic) and not path:
        name = "reduce" if isinstance(statement, n.Atomic) and statement.reduces else type(statement).__name__.lower()
        raise TranslationError(f"@{name} must be inside an @outer loop", statement.span)
    at_block_level = path and all(loop.level is n.Level.OUTER for loop in path)
    if isinstance(statement, n.Declare) and statement.symbol.storage in _PER_BLOCK and not at_block_level:
        what = f"@{statement.symbol.storage.value} variables"
        raise TranslationError(f"{what} are declared inside @outer loops, outside @inner ones", statement.span)


def _check_loop(loop: n.ParallelLoop, path: Path) -> None:
    inner = [around for around in path if around.level is n.Level.INNER]
    if loop.level is n.Level.INNER and not path:
        raise TranslationError("an @inner loop needs an @outer loop around it", loop.span)
    if loop.level is n.Level.OUTER:
        if not all(around.from_tile for around in inner):
            raise TranslationError("an @outer loop cannot be inside an @inner loop", loop.span)
        if not inner and not any(
            isinstance(s, n.ParallelLoop) and s.level is n.Level.INNER for s in walk.statements(loop.body)
        ):
            raise TranslationError("an @outer loop needs an @inner loop inside it", loop.span)
    if sum(around.level is loop.level for around in path) >= 3:
        raise TranslationError(f"at most three @{loop.level.value} loops can nest", loop.span)
    for case in walk.cases_in(loop.body):
        raise TranslationError("a switch cannot jump into a parallel loop", case.span)


def check_host_code(host: HostFacts) -> None:
    """Host code touches no device memory."""
    _check_runs_on_host(host.frame.within(host.body))


def _check_runs_on_host(accesses: list[Access]) -> None:
    for access in accesses:
        if access.cell.space is Space.GLOBAL and access.cell is not OUTPUT:
            verb = "write to" if access.writes else "read"
            message = f"this code runs on the host, which cannot {verb} the device memory '{access.cell.name}'"
            raise TranslationError(message, access.at.span)


def check_nest(facts: Facts, nest: n.ParallelLoop) -> None:
    """The host can evaluate a nest's header, and its body writes nothing that is read-only to it."""
    _check_runs_on_host(facts.frame.accesses(nest))
    if any(isinstance(node, n.Atomic) for node in facts.notable):
        check_atomics(facts.frame)
    iterators = {loop.iterator for loop in walk.parallel_loops([nest])}
    # The ordinary half of a @tile loop declares the iterator as final.
    iterators |= {each.symbol for each in walk.statements([nest]) if isinstance(each, n.Declare) and each.final}
    for access in facts.accesses:
        if not access.writes or access.cell.is_memory:
            continue
        name = access.cell.name
        if access.cell.space is Space.CONSTANT:
            raise TranslationError(f"'{name}' is read-only, as file-scope and static variables are", access.at.span)
        if access.cell.symbol in iterators:
            raise TranslationError(f"cannot assign to '{name}', the iterator of a parallel loop", access.at.span)
        if access.cell.symbol in facts.host.symbols:
            message = f"device code cannot assign to '{name}', which belongs to the host code"
            raise TranslationError(message, access.at.span)
