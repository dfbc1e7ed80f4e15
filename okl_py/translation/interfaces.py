"""What the caller of a kernel needs to know of it: its parameters, and its comment."""

from __future__ import annotations

import inspect
import re

from okl_py.analysis.definitions import Definitions
from okl_py.analysis.facts import HostFacts
from okl_py.analysis.points_to import ANYWHERE
from okl_py.analysis.swaps import swap_group
from okl_py.loadable import Layout, Parameter, Size
from okl_py.passes.compilation import Compilation
from okl_py.pipeline import Stage
from okl_py.plan import CompiledKernel
from okl_py.tree import nodes as n
from okl_py.tree.types import Array, Compound, Pointer, Record, Scalar, Type

_DEEPEST_SIZE = 16


class Interfaces:
    """Observes the pipeline. It reads the parameters off the nests while those are still as written."""

    def __init__(self, program: n.Program) -> None:
        self._program = program
        self.parameters: dict[str, list[Parameter]] = {}
        """The parameters of each kernel, by the kernel's name."""

    def observe(self, stage: Stage, compilation: Compilation) -> None:
        for kernel in compilation.kernels if stage.name == "rules" else ():
            host = compilation.host_facts(kernel)
            accesses = [access for nest in kernel.nests for access in host.of_nest(nest.variants[0].body).accesses]
            writes_anywhere = any(access.writes and access.cell is ANYWHERE for access in accesses)
            self.parameters[kernel.host.name] = [
                self._parameter(kernel, symbol, host, writes_anywhere) for symbol in kernel.host.parameters
            ]

    def _parameter(self, kernel: CompiledKernel, symbol: n.Symbol, host: HostFacts, writes_anywhere: bool) -> Parameter:
        type = symbol.type
        if not isinstance(type, Pointer):
            return Parameter(symbol.name, str(type), _layout(type), is_pointer=False)
        writable = "const" not in type.qualifiers or symbol in kernel.written
        return Parameter(
            name=symbol.name,
            declaration=str(type),
            layout=_layout(type.target),
            is_pointer=True,
            writable=writable,
            restrict=symbol.restrict,
            alignment=type.target.alignment,
            is_read=symbol in kernel.read,
            is_written=symbol in kernel.written or (writable and writes_anywhere),
            shape=self._shape(symbol, host),
        )

    def _shape(self, parameter: n.Symbol, host: HostFacts) -> list[Size] | None:
        """What a `@dim` says of the argument. It says nothing if the pointer may move, or get an array unlike it."""

        def declared(symbol: n.Symbol) -> list[Size]:
            return [_size(size, host.definitions, _DEEPEST_SIZE) for size in self._program.dims.get(symbol, ())]

        shape = declared(parameter)
        group = swap_group(host, parameter) if shape else set()
        return shape if group and all(declared(other) == shape for other in group) else None


def _size(expr: n.Expr | None, definitions: Definitions, depth: int) -> Size:
    if expr is None or not expr.type.is_integer or not depth:
        return None
    match expr:
        case n.Expr(value=int(value)):
            return value
        case n.Variable(symbol=symbol) if symbol.storage is n.Storage.PARAMETER:
            return None if definitions.is_modified(symbol) else symbol.name
        case n.Cast() if expr.type.size >= expr.operand.type.size:
            return _size(expr.operand, definitions, depth - 1)
        case n.Binary(op="+" | "-" | "*" | "/"):
            return [expr.op, _size(expr.left, definitions, depth - 1), _size(expr.right, definitions, depth - 1)]
    return None


def _layout(type: Type) -> Layout:
    if isinstance(type, Array):
        return [_layout(type.element), type.length or 1]
    if isinstance(type, Compound):
        return type.code
    if isinstance(type, Record) and type.fields:
        return {
            "names": [field.name or f"unnamed_{at}" for at, field in enumerate(type.fields)],
            "formats": [_layout(field.type) for field in type.fields],
            "offsets": [field.offset for field in type.fields],
            "itemsize": type.size,
        }
    return type.code if isinstance(type, Scalar) else "Q" if isinstance(type, Pointer) else None


def comment_before(kernel: n.Function) -> str:
    """The comment on the lines just above a kernel, without its marks."""
    span = kernel.span.trail()[0]
    lines = span.source.text[: span.offset].split("\n")[:-1]
    while lines and re.fullmatch(r'\s*(extern "C"\s*)?(@kernel\s*)?(void\s*)?', lines[-1]) and lines[-1].strip():
        lines.pop()
    if lines and lines[-1].rstrip().endswith("*/"):
        before, _, text = "\n".join(lines).rstrip().removesuffix("*/").rpartition("/*")
        is_alone = not before.rpartition("\n")[2].strip()
        return inspect.cleandoc(re.sub(r"(?m)^[ \t]*\*+", " ", text)).strip() if is_alone else ""
    comment: list[str] = []
    while lines and lines[-1].lstrip().startswith("//"):
        comment.insert(0, lines.pop().lstrip().lstrip("/"))
    return inspect.cleandoc("\n".join(["", *comment]))
