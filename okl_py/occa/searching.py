"""Builds the contenders of one nest of an entry in OCCA's cache, into the files that library/rosters.hpp reads.

Each binary is stored as soon as it is compiled, and the search always takes the same course. So one that was cut short
loses only the time that it spent in Python.
"""

from __future__ import annotations

import os
from collections.abc import Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import chain
from pathlib import Path

from okl_py.backends.c.dialect import Dialect
from okl_py.backends.launchers.occa.printer import label_of, occa_stand_in
from okl_py.diagnostics import BuildError, Source, warnings_already_given
from okl_py.limits import room_to_compile
from okl_py.machine import code_objects
from okl_py.machine.architecture import UNREPORTED, Usage
from okl_py.machine.processor import arch_defining
from okl_py.occa import inputs
from okl_py.occa.compiling import Command, compiler_of
from okl_py.occa.fields import packed, unpacked
from okl_py.occa.translating import Answer, TranslationRequest, dialect_and_options
from okl_py.passes.compilation import Compilation
from okl_py.passes.lower import relaunch
from okl_py.plan import CompiledKernel, Nest, Remark, Variant
from okl_py.runtime.cache import digest
from okl_py.runtime.drivers.cuda_hip import occupancy
from okl_py.storage.writing import write_atomically
from okl_py.translation.contenders import printed_contenders
from okl_py.translation.one_kernel import kernel_named
from okl_py.translation.program import print_kernels, read_program
from okl_py.tree import nodes as n


@dataclass(frozen=True)
class _Contender:
    host: str
    """The C++ of its stand-in, and on a CPU of its device kernel too."""
    device: str
    """The source of its device kernel on a GPU."""
    nest: Nest = field(repr=False)
    variant: Variant = field(repr=False)

    @property
    def name(self) -> str:
        """What its files are called."""
        return digest(self.host + self.device)

    def label(self, properties: Mapping[str, object], dialect: Dialect) -> str:
        """Its steps are those whose properties differ from those of the nest as written."""
        assert self.nest.contest
        taken = [
            Remark(step, True, "") for step, value in properties.items() if value != self.nest.contest.properties[step]
        ]
        nest = replace(self.nest, remarks=(*self.nest.remarks, *taken))
        return label_of(nest, self.variant, bool(dialect.qualifier(self.variant.plan)))


def search(entry: Path, symbol: str, current_folder: str, scratch: Path, threads: int) -> None:
    """So many `threads` run the backend's compiler, in the program's `current_folder`."""
    asked, *answered = unpacked((entry / "okl-record").read_bytes())
    request, answer = TranslationRequest.from_fields(*unpacked(asked)), dict(zip(Answer._fields, answered, strict=True))
    contests = list(map(os.fsdecode, unpacked(answer["contests"])))
    name, source = dict(zip(contests[1::2], contests[::2], strict=True))[symbol], Source(request.path, request.text)
    if request.mode in ("Serial", "OpenMP"):  # The nest as written does not depend on it, so no cold start has asked.
        macros = Command.kept_in(entry / "okl-host-command").predefined_macros(scratch, current_folder)
        request = request._replace(arch=arch_defining(macros) or "")
    if request.mode == "HIP":  # Only OCCA knows the device's target, and it has compiled the entry for that.
        request = request._replace(arch=code_objects.target_id((entry / "binary").read_bytes()) or "")
    with warnings_already_given(), room_to_compile():
        dialect, options = dialect_and_options(request, {})
        files = _Files(entry, symbol, dialect, answer["inputs"], current_folder, scratch)
        program, _ = read_program(source, dialect, options, name)
        files.require_current()
        kernel = CompiledKernel(kernel_named(program, name, source))
        start = Compilation((kernel,), options, dialect.target, may_hold_contests=True)
        usage_of = files.usage_of if dialect.target.threads else None
        found = printed_contenders(start, symbol, partial(_printed, program, dialect), usage_of, threads)
        listed: list[tuple[str, str]] = []

        def finish(contender: _Contender, label: str, previous: Future[None] | None) -> None:
            """Contenders are compiled side by side, and listed in their order."""
            is_built = files.build(contender)
            if previous:
                previous.result()
            if is_built:
                listed.append((contender.name, label))
                files.publish(listed, is_complete=False)

        with ThreadPoolExecutor(threads) as pool:
            last: Future[None] | None = None
            for contender, properties in found:
                last = pool.submit(finish, contender, contender.label(properties, dialect), last)
    if last:
        last.result()
    files.publish(listed, is_complete=True)


def _printed(program: n.Program, dialect: Dialect, compilation: Compilation, variant: Variant) -> _Contender | None:
    (kernel,) = compilation.kernels
    (nest,) = kernel.nests
    if (host := relaunch.for_contender(kernel.host, nest, variant, has_structs=True)) is None:
        return None
    launched = (variant,) if variant.condition.value else (variant, nest.variants[0])
    own = launched[:1] if dialect.target.threads else launched  # On a GPU, OCCA has loaded the nest as written.
    printer = print_kernels(program, own, compilation.member_types, dialect, line_directives=True)
    device = printer.source()
    stand_in = occa_stand_in(CompiledKernel(host, (replace(nest, variants=launched, contest=None),)), printer)
    if dialect.target.threads:
        return _Contender(stand_in, device, nest, variant)
    return _Contender(f'{device}\n#line 1 "<stand-in>"\n{stand_in}', "", nest, variant)


class _Files:
    """The folder of a nest's contenders. Each has a `.host` file, and on a GPU a `.device` and a `.log`."""

    def __init__(
        self, entry: Path, symbol: str, dialect: Dialect, read: bytes, current_folder: str, scratch: Path
    ) -> None:
        self._entry, self._read, self._current_folder, self._scratch = entry, read, current_folder, scratch
        self._folder = entry / f"okl-contest{symbol}"
        self._with_device_kernel = "device" if dialect.target.threads else "host"
        self._compiler = compiler_of((entry / "binary").read_bytes())
        self._refused: set[Path] = set()
        self._folder.mkdir(exist_ok=True)

    def require_current(self) -> None:
        """A contender must be of the very same source as the nest as written."""
        if not inputs.are_unchanged(self._read, self._current_folder):
            raise BuildError("a file that the kernel includes has changed")

    def usage_of(self, contender: _Contender) -> Usage | None:
        if not self._has(contender, "device"):
            return None
        log, binary = (self._folder / f"{contender.name}.{part}" for part in ("log", "device"))
        reports = occupancy.reported(log.read_text()) or code_objects.usage(binary.read_bytes())
        return reports.get(contender.variant.symbol, UNREPORTED)

    def build(self, contender: _Contender) -> bool:
        """Say whether the compilers accept it."""
        return (not contender.device or self._has(contender, "device")) and self._has(contender, "host")

    def publish(self, listed: list[tuple[str, str]], is_complete: bool) -> None:
        """A search that goes over old ground leaves the longer listing as it is."""
        path = self._folder / "listing"
        if is_complete and self._refused and not listed:
            raise BuildError("the compiler refuses every contender, so perhaps it cannot run here")
        if is_complete or not path.exists() or 2 * len(listed) > len(unpacked(path.read_bytes())):
            write_atomically(path, packed(["complete" if is_complete else "", *chain(*listed)]))

    def _has(self, contender: _Contender, part: str) -> bool:
        """Whether one of a contender's binaries exists. It is compiled if it does not."""
        path = self._folder / f"{contender.name}.{part}"
        if path.exists() or path in self._refused:
            return path.exists()
        source = self._scratch / f"{contender.name}-{part}.cpp"
        source.write_bytes(os.fsencode(contender.device if part == "device" else contender.host))
        command = Command.kept_in(self._entry / f"okl-{part}-command")
        if (compiled := command.run(source, self._current_folder)) is None:
            self._refused.add(path)
            return False
        self.require_current()
        if part == self._with_device_kernel and compiler_of(compiled.binary) != self._compiler:
            raise BuildError("the compiler is not the one that built the entry, and its math library may differ")
        if part == "device":
            write_atomically(path.with_suffix(".log"), compiled.log.encode())
        write_atomically(path, compiled.binary)
        return True
