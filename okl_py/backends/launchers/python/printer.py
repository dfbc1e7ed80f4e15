"""Prints a kernel's host code as a Python function that returns the launches to make.

Host code cannot read device memory, so every launch is known, and can be checked, before the first runs.
"""

from __future__ import annotations

import keyword
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager

from okl_py.backends.c.names import Names
from okl_py.backends.launchers.python.expressions import NOT, PythonExpressions, code_of
from okl_py.backends.launchers.python.jumps import without_jumps
from okl_py.diagnostics import TranslationError
from okl_py.plan import CompiledKernel
from okl_py.tree import build, walk
from okl_py.tree import nodes as n
from okl_py.tree.initialize import assignments
from okl_py.tree.types import FLOAT, Array, Record

_HEADER = '''"""Launchers. Each returns a list of (device kernel, grid, block, arguments). Pointers are addresses."""

from okl_py.backends import host as okl
'''
_SHORT = 400
"""Fewer characters cannot reach any limit of Python's compiler."""
_RESERVED = frozenset(
    [*keyword.kwlist, "okl", "launches", "resident", "scratch", "bool", "float", "min", "max", "__debug__"]
)


def python_launchers(kernels: Iterable[CompiledKernel]) -> tuple[str, list[str]]:
    """The module's source, and the name of each kernel's function in it."""
    printer = PythonPrinter(Names(_RESERVED.__contains__))
    names = [printer.helper(kernel.host) for kernel in kernels]
    return "\n\n".join([_HEADER, *printer.definitions]), names


def launch_tuple(symbol: str, *parts: list[str]) -> str:
    tuples = [f"({texts[0]},)" if len(texts) == 1 else f"({', '.join(texts)})" for texts in parts]
    return f"({symbol!r}, {', '.join(tuples)})"


def _runnable(definition: str, function: n.Function) -> str:
    """Python's compiler has limits of its own: 20 nested loops, 100 blocks, 200 parentheses."""
    if len(definition) > _SHORT:
        try:
            compile(definition, function.name, "exec")
        except (SyntaxError, MemoryError) as error:
            if isinstance(error, SyntaxError) and not error.msg.startswith("too many"):
                raise
            message = f"the host code of '{function.name}' nests deeper than the limit of a Python launcher"
            raise TranslationError(message, function.span) from None
    return definition


def _floats_computed_with(kernel: n.Function) -> list[n.Symbol]:
    """The `float` parameters that host code does more with than pass on. They arrive as doubles."""
    nodes = list(walk.walk(*kernel.body or ()))
    passed = {argument for node in nodes if isinstance(node, n.Launch) for argument in node.arguments}
    used = {node.symbol for node in nodes if isinstance(node, n.Variable) and node not in passed}
    return [parameter for parameter in kernel.parameters if parameter.type is FLOAT and parameter in used]


class PythonPrinter(PythonExpressions):
    def __init__(self, names: Names) -> None:
        super().__init__(names)
        self.definitions: list[str] = []
        self._lines: list[str] = []
        self._depth = 0
        self._continues: list[Callable[[], None]] = []
        """For each enclosing loop or switch, what prints a `continue` there."""
        self._function: n.Function | None = None

    def name_of(self, symbol: n.Symbol) -> str:
        if symbol not in self.names:
            name = self.names.at_file_scope(symbol, symbol.name)
            self.definitions.append(f"{name} = {self.stored(symbol.type, symbol.contents).text}\n")
        return self.names[symbol]

    def helper(self, function: n.Function) -> str:
        if function not in self.names:
            name = self.names.at_file_scope(function, function.name)
            saved = self._lines, self._depth, self._function
            self._lines, self._depth, self._function = [], 0, function
            with self.names.function():
                self._define(name, function, without_jumps(function.body or ()))
            self.definitions.append(_runnable("\n".join(self._lines) + "\n", function))
            self._lines, self._depth, self._function = saved
        return self.names[function]

    def _define(self, name: str, function: n.Function, body: n.Body) -> None:
        operands = [node.operand for node in walk.walk(*body) if isinstance(node, n.AddressOf)]
        self.in_memory |= {operand.symbol for operand in operands if isinstance(operand, n.Variable)}
        parameters = [self.names.local(parameter, parameter.name) for parameter in function.parameters]
        with self._suite(f"def {name}({', '.join(parameters)})"):
            for single in _floats_computed_with(function) if function.is_kernel else ():
                self._line(f"{self.names[single]} = okl.single({self.names[single]})")
            for parameter, local in zip(function.parameters, parameters, strict=True):
                if not self.is_plain(build.variable(parameter)):
                    self._line(
                        f"{local} = okl.variable({parameter.type.size}, (0, {code_of(parameter.type)}, {local}))"
                    )
            if function.is_kernel:
                self._kernel_body(parameters, body)
            else:
                self._statements(body)

    def _kernel_body(self, parameters: list[str], body: n.Body) -> None:
        self._line("launches = []")
        self._statements(body)
        self._leave_kernel()

    def _leave_kernel(self) -> None:
        self._line("return launches")

    def _launch(self, launch: n.Launch, grid: list[str], block: list[str], values: list[str]) -> None:
        self._line(f"launches.append({launch_tuple(launch.kernel, grid, block, values)})")

    def _line(self, text: str) -> None:
        self._lines.append("    " * self._depth + text)

    @contextmanager
    def _suite(self, head: str) -> Iterator[None]:
        self._line(f"{head}:")
        self._depth += 1
        first = len(self._lines)
        with self.names.scope():
            yield
        if len(self._lines) == first:
            self._line("pass")
        self._depth -= 1

    def _statements(self, body: n.Body) -> None:
        for statement in body:
            self._statement(statement)

    def _evaluate(self, expr: n.Expr) -> None:
        if isinstance(expr, n.Assign | n.Increment) and self.is_plain(expr.target):
            name = self.address(expr.target).text  # A constant's value is a literal, even as a target.
            self._line(f"{name} = {self.updated(expr, self.value(expr.target)).text}")
        else:
            self._line(self.value(expr).text)

    def _statement(self, statement: n.Stmt) -> None:
        match statement:
            case n.Declare(symbol=symbol, init=init):
                name = self.names.local(symbol, symbol.name)
                if isinstance(symbol.type, Array | Record) or symbol in self.in_memory:
                    self._line(f"{name} = {self.stored(symbol.type, init).text}")
                else:
                    self._line(f"{name} = {self.converted(init, symbol.type).text if init else 0}")
            case n.Evaluate():
                self._evaluate(statement.expr)
            case n.Block():
                with self.names.scope():
                    self._statements(statement.body)
            case n.If():
                self._if(statement)
            case n.Loop():
                with self.names.scope():
                    self._loop(statement)
            case n.Switch():
                self._switch(statement)
            case n.Break():
                self._line("break")
            case n.Continue():
                self._continues[-1]()
            case n.Return(expr=expr):
                assert self._function
                if self._function.is_kernel:
                    self._leave_kernel()
                else:
                    self._line(f"return {self.converted(expr, self._function.result).text}" if expr else "return")
            case n.Require():
                with self._suite(f"if not {self.test(statement.condition).at(NOT)}"):
                    values = ", ".join([self.value(value).text for value in statement.values])
                    message = f"{statement.message!r}.format({values})" if values else repr(statement.message)
                    self._line(f"raise okl.LaunchError({message} + {f' ({statement.span.position})'!r})")
            case n.Launch():
                parts = statement.grid, statement.block, statement.arguments
                self._launch(statement, *([self._passed(item) for item in part] for part in parts))
            case n.Pragma() | n.Label():
                pass
            case _:
                raise TranslationError(f"host code cannot use this '{statement.span.text}'", statement.span)

    def _passed(self, item: n.Expr) -> str:
        text = self.value(item).text
        return f"okl.to_bytes({text}, {item.type.size})" if isinstance(item.type, Record) else text

    def _if(self, branch: n.If) -> None:
        word = "if"
        chain: n.Body = (branch,)
        while len(chain) == 1 and isinstance(link := chain[0], n.If):
            with self._suite(f"{word} {self.test(link.condition).text}"):
                self._statements(link.body)
            word, chain = "elif", link.otherwise
        if chain:
            with self._suite("else"):
                self._statements(chain)

    def _loop(self, loop: n.Loop) -> None:
        condition = loop.condition or build.ONE

        def advance() -> None:
            if loop.step:
                self._evaluate(loop.step)
            if not loop.tests_first:
                with self._suite(f"if not {self.test(condition).at(NOT)}"):
                    self._line("break")

        def go_on() -> None:
            advance()
            self._line("continue")

        self._statements(loop.init)
        self._continues.append(go_on)
        with self._suite(f"while {self.test(condition).text if loop.tests_first else True}"):
            self._statements(loop.body)
            advance()
        self._continues.pop()

    def _switch(self, switch: n.Switch) -> None:
        """Each run of statements after a label runs if the switch enters at that label or an earlier one."""
        cases = [statement for statement in switch.body if isinstance(statement, n.Case)]
        entries = {case.value: at for at, case in enumerate(cases)}
        default = entries.pop(None, len(cases))
        entry = self.temporary("entry")
        self._line(f"{entry} = {entries}.get({self.value(switch.subject).text}, {default})")
        runs: list[list[n.Stmt]] = [[]]
        for statement in switch.body:
            if isinstance(statement, n.Declare):  # It is visible in later runs too.
                self._statement(n.Declare(statement.span, statement.symbol))
                runs[-1] += assignments(build.variable(statement.symbol), statement.init) if statement.init else ()
            elif isinstance(statement, n.Case):
                runs.append([])
            else:
                runs[-1].append(statement)

        def leave_to_continue() -> None:
            self._line(f"{entry} = None")
            self._line("break")

        self._continues.append(leave_to_continue)
        with self._suite("while True"):
            for at, run in enumerate(runs[1:]):
                with self._suite(f"if {entry} <= {at}"):
                    self._statements(tuple(run))
            self._line("break")
        self._continues.pop()
        if walk.jumps_out([switch], n.Continue):
            with self._suite(f"if {entry} is None"):
                self._continues[-1]()
