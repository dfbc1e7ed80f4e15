"""Prints a kernel's host code in the form that this package's runtime runs: see `Launcher`.

It yields its launches, so that a long loop of them takes no memory. And it spares calls and tuples,
since each of those between the caller and the driver is a measurable part of a launch.
"""

from __future__ import annotations

from okl_py.backends.c.names import Names
from okl_py.backends.launchers.python.expressions import CONDITIONAL, Python
from okl_py.backends.launchers.python.printer import PythonPrinter, launch_tuple
from okl_py.loadable import Launcher, PrintedLaunch
from okl_py.plan import CompiledKernel
from okl_py.tree import nodes as n
from okl_py.tree import walk

_HEADER = "from okl_py.backends import host as okl\n"
_INDENT = "    "
_DEEPEST_INLINE = 15
"""Python allows 20 nested loops and `try` statements, and the binder needs a few of its own."""


def runtime_launcher(kernel: CompiledKernel) -> Launcher:
    printer = _RuntimePrinter()
    name = printer.helper(kernel.host)
    return Launcher("\n\n".join([_HEADER, *printer.definitions]), name, printer.parameters, printer.inline)


def _has_launch(body: n.Body) -> bool:
    return any(isinstance(statement, n.Launch) for statement in walk.statements(body))


def _is_chunk_loop(loop: n.Loop, depth: int = 1) -> bool:
    match loop.body:
        case [n.Launch() as launch]:
            return depth <= launch.chunk_loops
        case [n.Loop() as inner]:
            return _is_chunk_loop(inner, depth + 1)
    return False


def _launches_last(body: n.Body, ends_kernel: bool) -> bool:
    """Whether nothing can run after any launch in `body`, but for further chunks of its grid."""
    for at, statement in enumerate(body, 1):
        is_last = isinstance(body[at], n.Return) if at < len(body) else ends_kernel
        match statement:
            case n.Launch():
                holds = is_last
            case n.Loop() if _is_chunk_loop(statement):
                holds = is_last
            case n.Block():
                holds = _launches_last(statement.body, is_last)
            case n.If():
                holds = _launches_last(statement.body, is_last) and _launches_last(statement.otherwise, is_last)
            case _:
                holds = not _has_launch((statement,))
        if not holds:
            return False
    return True


class _HostNames(Names):
    """A prefix keeps the source's names apart from Python's and the binder's."""

    def unreserved(self, wanted: str) -> str:
        return f"host_{wanted}"


class _RuntimePrinter(PythonPrinter):
    def __init__(self) -> None:
        super().__init__(_HostNames(lambda name: False))
        self.parameters: list[str] = []
        self.inline: list[str | PrintedLaunch] | None = None
        self._launches: dict[int, PrintedLaunch] = {}
        """Each launch, by the number of the line that yields it."""

    def _kernel_body(self, parameters: list[str], body: n.Body) -> None:
        self.parameters = parameters
        self._statements(body)
        self._leave_kernel()
        too_deep = any(line.startswith(_INDENT * _DEEPEST_INLINE) for line in self._lines)
        if not too_deep and _launches_last(body, ends_kernel=True):
            lines = [self._launches.get(at, line.removeprefix(_INDENT)) for at, line in enumerate(self._lines)]
            self.inline = lines[1:]  # The first is the `def`.
        if not self._launches:
            self._line("yield  # This makes it a generator.")

    def _leave_kernel(self) -> None:
        self._line("return")

    def _launch(self, launch: n.Launch, grid: list[str], block: list[str], values: list[str]) -> None:
        symbol, is_last = launch.kernel, launch.chunk_loops == 0
        self._launches[len(self._lines)] = PrintedLaunch(self._depth - 1, symbol, grid, block, values, is_last)
        self._line(f"yield {launch_tuple(symbol, grid, block, values)}")

    def quotient(self, left: Python, right: Python) -> Python:
        if not right.text.isdigit() or int(right.text) == 0:
            return super().quotient(left, right)
        slow = super().quotient(Python("dividend"), right)
        return Python(f"dividend // {right.text} if (dividend := {left.text}) >= 0 else {slow.text}", CONDITIONAL)
