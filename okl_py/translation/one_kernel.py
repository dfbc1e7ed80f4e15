"""Translates one kernel of a file into an `Loadable` for the runtime."""

from __future__ import annotations

from dataclasses import replace

from okl_py.backends.dialects.registry import dialect_for
from okl_py.backends.launchers.python.runtime_form import runtime_launcher
from okl_py.backends.report import report
from okl_py.diagnostics import Source, TranslationError, did_you_mean
from okl_py.limits import room_to_compile
from okl_py.loadable import Entry, Layout, Loadable, Parameter, Specialization
from okl_py.options import Options
from okl_py.passes.optimize import specialize
from okl_py.passes.optimize.unroll import unroll
from okl_py.pipeline import compile_kernel, read_program
from okl_py.plan import CompiledKernel, DeviceKernel
from okl_py.translation.whole_file import print_kernels
from okl_py.tree import nodes as n
from okl_py.tree.types import Array, Pointer, Record, Scalar, Type, round_up


def kernel_names(source: Source, mode: str, options: Options) -> list[str]:
    with room_to_compile():
        program, _ = read_program(source, dialect_for(mode, options.arch), options, only_kernel="")
    return [function.name for function in program.kernels]


def translate_kernel(
    source: Source, name: str, mode: str, options: Options, variant: Specialization | None = None
) -> tuple[Loadable, dict[str, bytes | None]]:
    """The loadable, and the files that it was read from."""
    dialect = dialect_for(mode, options.arch)
    with room_to_compile():
        program, inputs = read_program(source, dialect, options, name)
        kernel = compile_kernel(_named(program, name, source), options, dialect.target)
        device_kernels, entries = kernel.device_kernels, [_entry(each) for each in kernel.device_kernels]
        if variant:
            generic = next(each for each in device_kernels if each.symbol == variant.symbol)
            values = specialize.values_for(generic, variant.block) if variant.values is None else variant.values
            fixed = specialize.specialize(generic, variant.block, values)
            if options.optimize and dialect.target.threads:
                fixed = replace(fixed, body=unroll(fixed.body)[0])
            device_kernels, entries = ((fixed,), [replace(_entry(fixed), folded=[list(pair) for pair in values])])
        if dialect.target.buffers:  # Any argument may be a slice of its buffer.
            device_kernels = tuple(replace(each, offsets_everywhere=True) for each in device_kernels)
        text = print_kernels(program, device_kernels, dialect, line_directives=True, entries=True).source()
        launcher = runtime_launcher(kernel)
        parameters = [_parameter(kernel, parameter) for parameter in kernel.host.parameters]
        info = report(kernel, dialect)
    return Loadable(name, parameters, entries, text, dialect.extension, launcher, info), inputs


def _named(program: n.Program, name: str, source: Source) -> n.Function:
    kernels = {function.name: function for function in program.kernels}
    if name in kernels:
        return kernels[name]
    if helper := next((function for function in program.helpers if function.name == name), None):
        raise TranslationError(f"'{name}' is not marked @kernel", helper.span)
    hint = did_you_mean(name, kernels) or f"; it has {', '.join(kernels) or 'none'}"
    raise TranslationError(f"{source.name} has no kernel named {name!r}{hint}")


def _parameter(kernel: CompiledKernel, symbol: n.Symbol) -> Parameter:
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
    )


def _layout(type: Type) -> Layout:
    if isinstance(type, Array):
        return [_layout(type.element), type.length or 1]
    if isinstance(type, Record) and type.fields:
        return {
            "names": [field.name or f"unnamed_{at}" for at, field in enumerate(type.fields)],
            "formats": [_layout(field.type) for field in type.fields],
            "offsets": [field.offset for field in type.fields],
            "itemsize": type.size,
        }
    return type.code if isinstance(type, Scalar) else "Q" if isinstance(type, Pointer) else None


def _entry(kernel: DeviceKernel) -> Entry:
    codes, offsets, end = [], [], 0
    types = [parameter.type for parameter in kernel.parameters]
    for type in types:
        codes.append(type.code if isinstance(type, Scalar) else "P" if isinstance(type, Pointer) else f"{type.size}s")
        offsets.append(round_up(end, type.alignment))
        end = offsets[-1] + type.size
    offsets.append(round_up(max(end, 1), max((type.alignment for type in types), default=1)))
    plan = kernel.plan
    return Entry(
        symbol=kernel.symbol,
        codes=codes,
        offsets=offsets,
        block=list(plan.block) if plan.block else None,
        bound=list(plan.bound) if plan.bound else None,
        shared_bytes=plan.shared_bytes,
        dynamic_shared=kernel.dynamic_shared,
        cluster=list(plan.schedule.cluster) if plan.schedule.clustered else None,
        deciders=list(specialize.deciders(kernel)),
        probes=kernel.probes,
    )
