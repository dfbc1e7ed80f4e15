"""Prints each kernel's host code as the function that OCCA calls, under the kernel's own name.

OCCA passes an array as a pointer on a CPU and as its own object on a GPU, and all else by address. On a GPU the
device kernels come first, as a list. The launchers call okl_py/occa/library/, through support/interface.hpp.

A contender's stand-in is printed in the same way, into a library of its own.
"""

from __future__ import annotations

import json
import math
import os
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from okl_py.backends.c.expressions import ASSIGNMENT, quoted
from okl_py.backends.c.layout import broken
from okl_py.backends.c.printer import Printer
from okl_py.backends.launchers.cpp.excerpts import Support
from okl_py.backends.launchers.cpp.printer import HostPrinter
from okl_py.loadable import CHECKED_SPACES
from okl_py.passes.search.recipe import STEPS
from okl_py.plan import CompiledKernel, Nest, Target, Variant
from okl_py.tree import nodes as n
from okl_py.tree import walk
from okl_py.tree.types import Array, Pointer

_SUPPORT = Path(__file__).parent / "support"
# The label keeps the kernel's name apart from those that C++ and its library have taken.
_LAUNCHER = """extern "C" {prototype} __asm__({name});
{prototype} {{
  using namespace {namespace};
  okl_occa_finish(okl_run({name}, [&] {{
    okl_driver_type okl_driver{{{members}}};
    {call};
  }}));
}}"""
_STAND_IN = """static const char *okl_launch(const okl_occa_contender *okl_self, const void *const *okl_arguments) {{
  using namespace {namespace};
  okl_label = okl_self->label;
  return okl_run({name}, [&] {{
    okl_driver_type okl_driver{{{members}}};
    {call};
  }});
}}

extern "C" const okl_occa_stand_in okl_stand_in = {{{symbol}, okl_launch}};"""


def numbered(kernel: CompiledKernel) -> list[Variant]:
    """A GPU's device kernels under the only names that OCCA loads, in the order in which it lists them."""
    return [replace(each, symbol=f"_occa_{kernel.host.name}_{at}") for at, each in enumerate(kernel.device_kernels)]


def occa_launchers(kernels: Sequence[CompiledKernel], device: Printer) -> str:
    """`device` has printed the device kernels. On a CPU this text continues them."""
    return _OccaLaunchers(kernels, device).source() if kernels else ""


def occa_stand_in(stand_in: CompiledKernel, device: Printer) -> str:
    """The same for a contender: its host code, and its nest with that variant, and then any that it falls back on."""
    return _StandIn([stand_in], device).source()


def _drivers(target: Target) -> tuple[str, ...]:
    if target.threads:
        return "on_gpu", "with_buffers" if target.buffers else "with_addresses"
    return ("under_check",) if target.instrumented else ("cpu", "on_cpu")


def _literal(text: str) -> str:
    return quoted(text.encode("utf-8", "surrogateescape"))


def label_of(nest: Nest, variant: Variant, has_qualifier: bool) -> str:
    """A variant's row in the table of `okl run --profile`."""
    steps = [remark.step for remark in nest.remarks if remark.applied and remark.step != "model"]
    if variant is nest.variants[0] and len(nest.variants) > 1:
        in_the_others = {"vectorize", *(kind.name for kind in STEPS)}
        steps = [step for step in steps if step not in in_the_others]
    if variant.follows:
        steps = ["the end of its reductions"]
    elif has_qualifier:
        steps.append("launch bounds")
    file, line, _ = variant.plan.span.position
    cells = variant.plan.kernel, f"{os.path.basename(file)}:{line}", ", ".join(steps), variant.symbol
    return "\t".join(cell.replace("\t", " ") or "none" for cell in cells)


class _OccaLaunchers(HostPrinter):
    def __init__(self, kernels: Sequence[CompiledKernel], device: Printer) -> None:
        self._target = device.dialect.target
        super().__init__(kernels, device, continues_device=not self._target.threads)
        self._owners = {each.symbol: kernel for kernel in kernels for each in kernel.device_kernels}
        calls = ((nest.contest and nest.contest.launch, nest) for kernel in kernels for nest in kernel.nests)
        self._contested = {call.kernel: nest for call, nest in calls if call}

    def source(self) -> str:
        launchers = "\n\n".join(map(self._launcher, self._hosts))
        drivers = "arguments", *_drivers(self._target)
        parts = self._with_support(self.text_so_far(), launchers, Support(_SUPPORT), *drivers)
        interface = (_SUPPORT / "interface.hpp").read_text(encoding="utf-8").strip()
        return "\n\n".join(filter(None, [interface, *parts])) + "\n"

    def _launcher(self, host: n.Function) -> str:
        """An argument that nothing uses is never looked at, since OCCA lets a program leave out the last ones."""
        parameters, arguments, used = [], ["okl_driver"], walk.symbols_in(*host.body or ())
        for at, parameter in enumerate(host.parameters):
            parameters.append(f"void *okl_{at}" if parameter in used else "void *")
            form = "okl_driver.pointer(okl_{})" if isinstance(parameter.type, Pointer) else "okl_value_at{{okl_{}}}"
            arguments.append(form.format(at) if parameter in used else "{}")
        if self._target.threads:
            parameters.insert(0, "void **okl_kernels")
        return _LAUNCHER.format(
            prototype=broken(f"void okl_launch_{host.name}({', '.join(parameters)})", 0),
            name=_literal(host.name),
            namespace=self._namespace,
            members=f"okl_occa_{self._device.mode.lower()}, okl_kernels" if self._target.threads else "",
            call=broken(f"{self._namespace}::{self._host_code(host)}({', '.join(arguments)})", 4),
        )

    def _launch(self, launch: n.Launch) -> None:
        """A contest's call is followed by the launch of the nest as written, for when the turn is that one's."""
        if launch.kernel not in self._contested:
            return super()._launch(launch)
        as_written, name = self._contested[launch.kernel].variants[0], f"okl{launch.kernel}"
        owner = self._owners[as_written.symbol]
        self.require(f"okl_occa_contest {name} = {{{_literal(as_written.symbol)}, nullptr}};")
        driver = f"okl_driver.variant({self._number(as_written)})" if self._target.threads else "okl_driver"
        arguments = [name, f"{{{self.listed(launch.grid)}}}", *(self.text(x, ASSIGNMENT) for x in launch.arguments)]
        self.line(f"if (const auto &okl_now = {driver}.contest({', '.join(arguments)}); okl_now.is_as_written) {{")
        with self.indented():
            for statement in self._portable(replace(owner.host, body=as_written.launch)).body or ():
                self.statement(statement)
        self.line("}")

    def _number(self, kernel: Variant) -> int:
        """The place of a device kernel in OCCA's list."""
        return [each.symbol for each in self._owners[kernel.symbol].device_kernels].index(kernel.symbol)

    def _label(self, kernel: Variant) -> str:
        nest = next(nest for nest in self._owners[kernel.symbol].nests if any(x is kernel for x in nest.variants))
        return _literal(label_of(nest, kernel, bool(self._device.qualifier(kernel.plan))))

    def _driver_call(self, method: str, kernel: Variant, arguments: list[str]) -> str:
        owner, label = self._owners[kernel.symbol], self._label(kernel)
        if not self._target.threads:
            about = self._probes(owner.host, kernel) if self._target.instrumented else label
            return f"okl_driver.variant({about}).{method}({', '.join([kernel.symbol, *arguments])})"
        needs = [str(self._number(kernel))]
        if kernel.plan.schedule.clustered and self._target.clusters:
            needs += [str(kernel.dynamic_shared), f"{{{', '.join(map(str, kernel.plan.schedule.cluster))}}}"]
        elif kernel.dynamic_shared:
            needs.append(str(kernel.dynamic_shared))
        arguments = [label, *arguments] if method == "launch" else arguments
        return f"okl_driver.variant({', '.join(needs)}).{method}({', '.join(arguments)})"

    def _probes(self, host: n.Function, kernel: Variant) -> str:
        """Define what the checker must know of a device kernel. Its table starts with the pointer parameters."""
        table, name = kernel.probes, f"okl_probes{kernel.symbol}"
        assert table is not None
        positions = (at for at, parameter in enumerate(host.parameters) if isinstance(parameter.type, Pointer))
        rows = []
        for variable in table["variables"]:
            if variable["space"] == "global":
                size, position = 0, next(positions)
            else:
                size, position = variable["element"] * math.prod(variable["shape"]), -1
            rows.append(
                f"{{{CHECKED_SPACES.index(variable['space'])}, {size}, {int(variable['written'])}, {position}}}"
            )
        sites = len(table["sites"]) + 1
        counts = len(rows), sites, len(table["iterators"]), table["granule"], int(table["has_warp_barriers"])
        fields = _literal(host.name), _literal(json.dumps(table)), f"{name}_variables", f"&{name}_history", *counts
        self.require(
            f"const okl_occa_variable {name}_variables[] = {{{', '.join(rows) or '{}'}}};\n"
            f"void *{name}_history;\n"
            f"const okl_occa_probes {name} = {{{', '.join(map(str, fields))}}};"
        )
        return name


class _StandIn(_OccaLaunchers):
    def _launcher(self, host: n.Function) -> str:
        """An array is a pointer to C++, so it is the address itself."""
        self.require("thread_local const char *okl_label;")
        arguments = ["okl_driver"]
        for at, parameter in enumerate(host.parameters):
            form = "okl_any_pointer{{(void *) {}}}" if isinstance(parameter.type, Array) else "okl_value_at{{{}}}"
            arguments.append(form.format(f"okl_arguments[{at}]"))
        on_gpu = f"okl_occa_{self._device.mode.lower()}, &okl_self->kernel, okl_self->function"
        symbol, *_ = self._device_kernels
        return _STAND_IN.format(
            name=_literal(host.name),
            namespace=self._namespace,
            members=on_gpu if self._target.threads else "",
            call=broken(f"{self._namespace}::{self._host_code(host)}({', '.join(arguments)})", 4),
            symbol=_literal(symbol),
        )

    def _label(self, kernel: Variant) -> str:
        """A contender is compiled before its steps are put into words, so the library says them."""
        return "okl_label"
