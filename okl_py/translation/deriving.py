"""From the source of a kernel to that of its tangent or its adjoint."""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import replace
from typing import NamedTuple

from okl_py import pipeline
from okl_py.backends.dialects.registry import dialect_for
from okl_py.backends.okl.printer import kernel_as_okl
from okl_py.config.options import Options
from okl_py.derive import loops
from okl_py.derive.kernels import adjoint_of, tangent_of
from okl_py.derive.signature import Parameter
from okl_py.diagnostics import Source, warnings_already_given
from okl_py.limits import room_to_compile
from okl_py.machine.architecture import TYPICAL
from okl_py.passes.compilation import Compilation
from okl_py.translation.one_kernel import kernel_named, start_of
from okl_py.translation.program import read_program
from okl_py.tree import build, walk
from okl_py.tree import nodes as n
from okl_py.tree.loops import attribute

_LAST_CHECK = "races"


class DerivedSource(NamedTuple):
    text: str
    """A whole file of OKL, which needs no defines. It relies on the compiler to add barriers."""
    name: str
    parameters: tuple[Parameter, ...]


def derive_kernel(
    source: Source,
    name: str,
    mode: str,
    options: Options,
    *,
    tangent: bool = False,
    wrt: Collection[str] | None = None,
    fresh: bool = False,
    outputs: Collection[str] = (),
) -> tuple[DerivedSource, dict[str, bytes | None]]:
    """The adjoint or the tangent, and the files that the kernel was read from.

    `adjoint_of` explains `fresh` and `outputs`.
    """
    dialect = dialect_for(mode, options.arch)
    with room_to_compile():
        program, inputs = read_program(source, dialect, options, name)
        kernel = _checked(start_of(program, [kernel_named(program, name, source)], dialect, options, None))
        kernel = _with_bounds(kernel, options.launch_bounds)
        # A CPU has no limit on `@shared` data, and gets the same adjoint as a typical GPU.
        room = (dialect.target if dialect.target.threads else TYPICAL).most_shared_bytes
        derived = tangent_of(kernel, wrt) if tangent else adjoint_of(kernel, wrt, fresh, outputs, room)
        text = kernel_as_okl(derived.kernel, program.directives)
    return DerivedSource(text, derived.kernel.name, derived.parameters), inputs


def _with_bounds(kernel: n.Function, sizes: tuple[int, ...] | None) -> n.Function:
    """Turns the property `launch_bounds` into an attribute of each nest, so that it binds none that an adjoint adds."""

    def bounded(nest: n.Loop) -> n.Body:
        if sizes is None or attribute(nest, "max_inner_dims"):
            return (nest,)
        bound = n.Attribute(nest.span, "max_inner_dims", tuple(map(build.literal, sizes)))
        return (replace(nest, attributes=(*nest.attributes, bound)),)

    return replace(kernel, body=loops.map_outermost(kernel.body or (), loops.is_outer, bounded))


def _checked(start: Compilation) -> n.Function:
    """The kernel, with `@atomic` on each update that the compiler would make atomic because it may race.

    It goes through the first stages of the pipeline, so that its own errors are reported at its own lines too.
    """
    stages = pipeline.STAGES[: [stage.name for stage in pipeline.STAGES].index(_LAST_CHECK) + 1]
    start = replace(start, target=replace(start.target, instrumented=False))  # The Check mode would leave races in.
    with warnings_already_given():
        nests = pipeline.run(start, stages=stages).kernels[0].nests
    statements = walk.statements(each for nest in nests for each in nest.variants[0].body)
    atomics = {each.span: each for each in statements if isinstance(each, n.Atomic)}
    kernel = start.kernels[0].host

    def visit(statement: n.Stmt) -> n.Body:
        atomic = atomics.get(statement.span)
        is_same = atomic and isinstance(statement, n.Evaluate | n.If) and atomic.target in walk.walk(statement)
        return (atomic,) if atomic and is_same else (statement,)

    return replace(kernel, body=walk.map_statements(kernel.body or (), visit))
