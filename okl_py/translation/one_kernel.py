"""Translates one kernel of a file, or each of them, into a `Loadable` for the runtime."""

from __future__ import annotations

from collections.abc import Collection, Iterable
from dataclasses import replace

from okl_py import pipeline
from okl_py.analysis.sizes import private_bytes
from okl_py.backends.c.dialect import Dialect
from okl_py.backends.dialects.registry import dialect_for
from okl_py.backends.launchers.python.runtime_form import runtime_launcher
from okl_py.backends.report import report
from okl_py.config.options import Options
from okl_py.diagnostics import Source, TranslationError, did_you_mean
from okl_py.limits import room_to_compile
from okl_py.loadable import ContestEntry, Entry, Loadable, Specialization
from okl_py.passes.compilation import Compilation, FixedShape
from okl_py.passes.lower import relaunch
from okl_py.passes.steps import specialize
from okl_py.plan import CompiledKernel, Nest, Variant
from okl_py.translation.interfaces import Interfaces, comment_before
from okl_py.translation.measuring import UsageQuery, measurer
from okl_py.translation.program import print_kernels, read_program
from okl_py.tree import nodes as n
from okl_py.tree.types import Pointer, Scalar, round_up


def kernel_names(source: Source, mode: str, options: Options) -> list[str]:
    with room_to_compile():
        program, _ = read_program(source, dialect_for(mode, options.arch), options, only_kernel="")
    return [function.name for function in program.kernels]


def translate_kernel(
    source: Source,
    name: str,
    mode: str,
    options: Options,
    wanted: Specialization | None = None,
    usage: UsageQuery | None = None,
) -> tuple[Loadable, dict[str, bytes | None]]:
    """The loadable, and the files that it was read from."""
    dialect = dialect_for(mode, options.arch, options.long_long)
    with room_to_compile():
        program, inputs = read_program(source, dialect, options, name)
        start = start_of(program, [kernel_named(program, name, source)], dialect, options, usage)
        interfaces = Interfaces(program)
        compiled = pipeline.run(start, [interfaces.observe])
        if wanted:
            return _specialized(program, start, fixed_shape(compiled, wanted), wanted.symbol, dialect), inputs
        variants, entries = compiled.kernels[0].device_kernels, _entries(compiled, compiled.kernels[0])
        text = print_kernels(program, variants, compiled.member_types, dialect, True, entries=True).source()
        return replace(_loadable(compiled.kernels[0], entries, interfaces, dialect), source=text), inputs


def translate_module(
    source: Source, mode: str, options: Options, usage: UsageQuery | None = None
) -> tuple[Loadable, dict[str, bytes | None]]:
    """A loadable whose members are the file's kernels, and the files that it was read from."""
    dialect = dialect_for(mode, options.arch, options.long_long)
    with room_to_compile():
        program, inputs = read_program(source, dialect, options)
        if not program.kernels:
            raise TranslationError(f"{source.name} has no @kernel")
        interfaces = Interfaces(program)
        compiled = pipeline.run(start_of(program, program.kernels, dialect, options, usage), [interfaces.observe])
        variants = [variant for kernel in compiled.kernels for variant in kernel.device_kernels]
        text = print_kernels(program, variants, compiled.member_types, dialect, True, entries=True).source()
        members = [_loadable(kernel, _entries(compiled, kernel), interfaces, dialect) for kernel in compiled.kernels]
    return Loadable(source.name, [], [], text, dialect.extension, members=members), inputs


def start_of(
    program: n.Program, kernels: Iterable[n.Function], dialect: Dialect, options: Options, usage: UsageQuery | None
) -> Compilation:
    measure = measurer(program, dialect, usage)
    compiled = tuple(map(CompiledKernel, kernels))
    return Compilation(compiled, options, dialect.target, for_runtime=True, measure=measure, may_hold_contests=True)


def _entries(compiled: Compilation, kernel: CompiledKernel) -> list[Entry]:
    host = compiled.host_facts(kernel)
    return [entry_of(variant, specialize.deciders(host, variant.plan)) for variant in kernel.device_kernels]


def _loadable(kernel: CompiledKernel, entries: list[Entry], interfaces: Interfaces, dialect: Dialect) -> Loadable:
    """One kernel's `Loadable`, in which the caller has still to fill in the source."""
    name, launcher, info = kernel.host.name, runtime_launcher(kernel), report(kernel, dialect)
    comment = comment_before(kernel.host)
    parameters, contests = interfaces.parameters[name], _contests(kernel.host, kernel.nests)
    return Loadable(name, parameters, entries, "", dialect.extension, launcher, info, comment, contests=contests)


def _contests(host: n.Function, nests: Iterable[Nest]) -> list[ContestEntry]:
    contests = []
    for nest in nests:
        if nest.contest and nest.contest.launch:
            as_written = relaunch.for_contender(host, nest, nest.variants[0])
            assert as_written
            launcher = runtime_launcher(CompiledKernel(as_written))
            contests.append(ContestEntry(nest.contest.launch.kernel, nest.variants[0].symbol, launcher))
    return contests


def fixed_shape(generic: Compilation, wanted: Specialization) -> FixedShape:
    """The runtime names arguments by their positions, which only the finished `generic` compilation has."""
    (kernel,) = generic.kernels
    model = next(each for each in kernel.device_kernels if each.symbol == wanted.symbol)
    if wanted.values is None:
        implied = specialize.values_for(generic.host_facts(kernel), model.plan, wanted.block)
        values = {symbol: implied[symbol] for symbol in model.parameters if symbol in implied}
    else:
        values = {model.parameters[at]: value for at, value in wanted.values}
    return FixedShape(model.plan.symbol, wanted.block, values)


def _specialized(program: n.Program, start: Compilation, fixed: FixedShape, symbol: str, dialect: Dialect) -> Loadable:
    """One nest for one shape of block. Its launcher takes the arguments of the device kernel `symbol`."""
    compiled = pipeline.run(replace(start, fixed=fixed))
    (kernel,) = compiled.kernels
    original, specialized = kernel.nests
    replaced = next(each for each in original.variants if each.symbol == symbol)
    host, variants = relaunch.for_specialized(kernel.host, replaced, specialized)
    kernel = replace(kernel, host=host, nests=(replace(specialized, variants=tuple(variants)),))
    folded = [[at, fixed.values[each]] for at, each in enumerate(replaced.parameters) if each in fixed.values]
    entries = [replace(entry_of(variant), folded=folded) for variant in variants]
    text = print_kernels(program, variants, compiled.member_types, dialect, True, entries=True).source()
    launcher, info, contests = runtime_launcher(kernel), report(kernel, dialect), _contests(host, kernel.nests)
    return Loadable(host.name, [], entries, text, dialect.extension, launcher, info, contests=contests)


def kernel_named(program: n.Program, name: str, source: Source) -> n.Function:
    kernels = {function.name: function for function in program.kernels}
    if name in kernels:
        return kernels[name]
    if helper := next((function for function in program.helpers if function.name == name), None):
        raise TranslationError(f"'{name}' is not marked @kernel", helper.span)
    hint = did_you_mean(name, kernels) or f"; it has {', '.join(kernels) or 'none'}"
    raise TranslationError(f"{source.name} has no kernel named {name!r}{hint}")


def entry_of(kernel: Variant, deciders: Collection[n.Symbol] = ()) -> Entry:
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
        deciders=[at for at, parameter in enumerate(kernel.parameters) if parameter in deciders],
        probes=kernel.probes,
        reports_failure=kernel.reports_failure,
        private_bytes=private_bytes(kernel.body),
    )
