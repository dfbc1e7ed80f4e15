"""Translates a file as an OCCA program asks for it, into what OCCA compiles and loads."""

from __future__ import annotations

import json
import os
import re
from collections.abc import Iterable, Mapping
from dataclasses import replace
from functools import cache, partial
from typing import Any, NamedTuple

from okl_py.backends.c.dialect import Dialect
from okl_py.backends.dialects.registry import dialect_for
from okl_py.backends.launchers.occa.printer import numbered, occa_launchers
from okl_py.config import paths
from okl_py.config.occa_keys import for_kernel
from okl_py.config.options import Options
from okl_py.config.properties import section
from okl_py.diagnostics import BuildError, DeviceError, Source, TranslationError, recorded_warnings, warn
from okl_py.frontend import files
from okl_py.limits import room_to_compile
from okl_py.occa import inputs, reports, vectors
from okl_py.occa.fields import packed, unpacked
from okl_py.passes.search.tune import PUT_OFF
from okl_py.runtime.building import backend_includes
from okl_py.translation.measuring import UsageQuery
from okl_py.translation.program import print_kernels
from okl_py.translation.whole_file import compile_file
from okl_py.tree import nodes as n
from okl_py.tree.types import DOUBLE, FLOAT, INT, Pointer

_ENVIRONMENT_FIRST = ("1.2.0", "1.4.0")
"""The versions in which OCCA_CXXFLAGS overrides the property."""


class TranslationRequest(NamedTuple):
    """What an OCCA program asks to have translated. library/building.hpp fills in the fields, in this order."""

    occa_version: str
    mode: str
    arch: str
    """The architecture of the program's device."""
    path: str
    text: str
    header: str
    """What OCCA puts ahead of the text, for the properties `defines`, `includes`, `headers` and `functions`."""
    properties: str
    """The program's other properties, as far as we read them."""
    given: str
    """The properties that `okl run -k` gives."""
    include_path: str
    occa_cxxflags: str
    cxxflags: str
    is_hip_on_cuda: str = ""
    """Not empty if the mode is HIP, and its headers are those that stand for CUDA's."""
    wanted: str = ""
    """The kernel that the program asks for, or nothing for all of the file's.

    library/entries.hpp adds this field and those after it, which are no part of an entry's key.
    """
    compiler: str = ""
    """The property of that name, which OCCA's own hash covers."""
    current_folder: str = ""
    """The program's, in which OCCA will start the compiler."""

    @classmethod
    def from_fields(cls, *fields: bytes) -> TranslationRequest:
        request = cls(*map(os.fsdecode, fields))
        return request._replace(text=files.decode(os.fsencode(request.text)))


class Answer(NamedTuple):
    """The result of a translation, with its fields in the order in which library/entries.hpp stores them."""

    inputs: bytes
    refusal: str = ""
    warnings: bytes = b""
    """The warnings of a translation; or for a refusal, the race that is its cause. reports.py packs both."""
    source: str = ""
    launcher: str = ""
    """The launcher's C++, on a GPU. On a CPU the launcher is the end of `source`."""
    metadata: str = ""
    device_metadata: str = ""
    put_off: bytes = b""
    """The kernels that were not wanted, and may lack a variant for that reason."""


def answer(request: TranslationRequest) -> Answer:
    """Answers are stored, so a refusal is one only if it follows from the request and the inputs. Others are raised."""
    source = Source(request.path, request.text)
    read: inputs.Inputs = {}
    try:
        with recorded_warnings() as warnings:
            options = _options(request, read)
            dialect = dialect_for(request.mode, options.arch)
            dialect.predeclared = vectors.of_occa("CUDA" if request.is_hip_on_cuda else request.mode)
            translated = _translated(source, dialect, options, request, read)
    except files.UnreadableFile:
        raise
    except TranslationError as error:
        return Answer(inputs.recorded(read), refusal=error.render(), warnings=reports.packed_race(error))
    return translated._replace(warnings=reports.packed_warnings(warnings))


def _translated(
    source: Source, dialect: Dialect, options: Options, request: TranslationRequest, read: inputs.Inputs
) -> Answer:
    """What it reads is added to `read`, even if it fails."""
    try:
        with room_to_compile():
            usage = _usage(dialect, options)
            program, compiled, included = compile_file(source, dialect, options, (), usage, request.wanted)
    except TranslationError:
        read |= inputs.read_until_error(source, dialect, options)
        raise
    read |= included
    inputs.require_occas_headers(source, options, read)

    is_gpu, kernels = dialect.target.threads, compiled.kernels
    variants = [each for kernel in kernels for each in (numbered(kernel) if is_gpu else kernel.device_kernels)]
    with room_to_compile():
        printer = print_kernels(program, variants, compiled.member_types, dialect, line_directives=True)
        text, launchers = printer.source(), occa_launchers(kernels, printer)
    flags = [*backend_includes.split_flags(request.compiler), *options.compiler_flags]
    headers = inputs.read_by_compiler(text, flags, request.current_folder)
    # Other files must not depend on these variables, which may differ between the node that builds and those that run.
    if any(headers.values()) or any(line.startswith("#include") for line in program.directives):
        read |= headers | inputs.settings_read_by_compiler(flags)
        text = backend_includes.stamped(text, headers)
    metadata = _metadata({kernel.host.name: kernel.host.parameters for kernel in kernels})
    common = Answer(inputs.recorded(read), metadata=metadata)
    if not is_gpu:
        return common._replace(source=f'{text}\n#line 1 "<launchers>"\n{launchers}')
    # OCCA's inline kernels pass the arguments that the first device kernel lists, so each lists the host's.
    device_metadata = _metadata({each.symbol: k.host.parameters for k in kernels for each in numbered(k)})
    put_off = packed(kernel.host.name for kernel in kernels if any(PUT_OFF in nest.remarks for nest in kernel.nests))
    return common._replace(source=text, launcher=launchers, device_metadata=device_metadata, put_off=put_off)


def _usage(dialect: Dialect, options: Options) -> UsageQuery | None:
    if dialect.mode != "CUDA" or not options.optimize:
        return None
    try:
        return _reporter(options.arch, options.compiler_flags)
    except DeviceError as error:
        warn(f"variants are chosen with no report of their registers: {error}", costs_speed=True)
        return None


def _options(request: TranslationRequest, read: inputs.Inputs) -> Options:
    """The program's properties, and over them the user's. Of lists we keep both.

    The environment variables that they depend on are added to `read`.
    """
    own, given = (for_kernel(text, request.mode) for text in (request.properties, request.given))
    header = request.header
    for name in section(given, "defines"):
        header = re.sub(rf"(?m)^#define +{re.escape(name.partition('(')[0])}\b.*\n", "", header)
    occas_folders = map(os.fsdecode, unpacked(os.fsencode(request.include_path)))
    merged = {**own, **given, "specialize": False, "autotune": False}  # These two need our own runtime.
    merged |= {
        "headers": [header, *_listed(given.get("headers"))],
        "okl/include_paths": [
            *occas_folders,
            *(x for side in (given, own) for x in _listed(side.get("okl/include_paths"))),
        ],
        "compiler_flags": _compiler_flags(request, own.get("compiler_flags") or ""),
    }
    paths_given = [value for key, value in merged.items() if key == "includes" or key.startswith("okl/")]
    read |= inputs.settings_read_by("${OCCA_INCLUDE_PATH}", paths.folders_in("OCCA_INCLUDE_PATH"), paths_given)
    options = Options.parse(merged, request.mode)
    named = (flag.partition("=")[2] for flag in options.compiler_flags if flag.startswith("-arch=sm_"))
    return replace(options, arch=next(named, None) or options.arch or request.arch or None)


def _listed(value: Any) -> list[Any]:
    return [] if value is None else value if isinstance(value, list) else [value]


def _compiler_flags(request: TranslationRequest, from_property: str) -> str:
    """The flags that OCCA will compile with. A GPU's device has put the environment's into the property already."""
    if request.mode not in ("Serial", "OpenMP", "Check"):
        return from_property
    choices = [from_property, request.occa_cxxflags]
    if request.occa_version in _ENVIRONMENT_FIRST:
        choices.reverse()
    return next(filter(None, choices), request.cxxflags)


@cache
def _reporter(arch: str, flags: tuple[str, ...]) -> UsageQuery | None:
    """NVRTC's report of registers, by which the search chooses. The flags are for nvcc, which knows more of them."""
    from okl_py.runtime.drivers.cuda_hip import nvrtc, occupancy

    compiler = nvrtc.for_architecture(arch)
    flags = tuple(flag for flag in flags if not flag.startswith("-arch="))
    try:
        occupancy.usage(compiler, "", arch, flags)
    except BuildError:
        flags = ()
    return partial(occupancy.usage, compiler, arch=arch, flags=flags)


def _metadata(kernels: Mapping[str, Iterable[n.Symbol]]) -> str:
    """The JSON by which OCCA checks each call's arguments. It takes any array for a pointer to `byte`."""

    def described(parameter: n.Symbol) -> dict[str, Any]:
        type = parameter.type
        target = type.target if isinstance(type, Pointer) else None
        dtype = {"type": "builtin", "name": str(target) if target in (FLOAT, DOUBLE, INT) else "byte"}
        is_const = "const" in (type.qualifiers if isinstance(type, Pointer) else parameter.qualifiers)
        return {"name": parameter.name, "const": is_const, "ptr": target is not None, "dtype": dtype}

    listed = [{"name": name, "arguments": list(map(described, parameters))} for name, parameters in kernels.items()]
    return json.dumps({"kernel": {"metadata": listed, "dependencies": {}}}, ensure_ascii=False)
