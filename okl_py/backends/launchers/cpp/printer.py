"""Prints each kernel's host code as a C++ function, with the same meaning as its Python launcher.

The output has the support code, the launchers' prototypes, a namespace with the host code and its own copies
of helpers and tables, and last the launchers, which run that code and turn a failure into a message.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import ClassVar

from okl_py.backends.c.expressions import ASSIGNMENT, POSTFIX, Printed, quoted
from okl_py.backends.c.printer import Printer
from okl_py.backends.dialects.cpu import Serial
from okl_py.backends.launchers.cpp.guards import guarded
from okl_py.backends.launchers.cpp.platforms import platform_for, support
from okl_py.diagnostics import TranslationError
from okl_py.plan import CompiledKernel, DeviceKernel
from okl_py.tree import build, walk
from okl_py.tree import nodes as n
from okl_py.tree.types import LONG, Pointer, Record, Vector

_SUPPORT_FILES = {"checked": "arithmetic", "abs": "arithmetic", "truncate": "truncate", "real": "truncate"}
_LAUNCHER = """{prototype} {{
  return okl_run("{name}", [&] {{
    okl_{driver} okl_driver{{{context}}};
    {function}({arguments});
  }});
}}"""


def cpp_launchers(kernels: Sequence[CompiledKernel], device: Printer) -> str:
    """`device` has printed the device kernels. Unless those are OpenCL C, this text continues them."""
    return _Printer(kernels, device).source() if kernels else ""


class _Host(Serial):
    builtins: ClassVar = {
        "printf": "(okl_checking ? __builtin_printf({all}) : __builtin_snprintf(nullptr, 0, {all}))",
        "checked": "okl_checked({0})",
        "real": "okl_real({0})",
        "truncate": "okl_truncate<{T}>({0})",
    }
    support: ClassVar = {
        **Serial.support,
        "abs": "{T} okl_abs(const {T} a) { return a < 0 ? 0 - okl_checked(a) : a; }",
        "aligned": """bool okl_aligned(const volatile void *pointer, const unsigned long bytes) {
  return (unsigned long) pointer % bytes == 0;
}""",
        "apart": """bool okl_apart(const volatile void *a, long a_bytes, const volatile void *b, long b_bytes) {
  return a_bytes <= (long) b - (long) a || b_bytes <= (long) a - (long) b;
}""",
        "ceil_log2": "int okl_ceil_log2(const unsigned long x) { return x > 1 ? 64 - __builtin_clzl(x - 1) : 0; }",
        "reciprocal": """unsigned long okl_reciprocal(const unsigned long x) {
  const int bits = x > 1 ? 127 - __builtin_clzl(x - 1) : 63;
  return (unsigned long) ((((unsigned __int128) 1 << bits) + x - 1) / x);
}""",
        "subscript": """long okl_subscript(const long index, const long length) {
  if (index < 0 || index >= length) okl_fail("host code or a loop bound reads or writes outside an array");
  return index;
}""",
    }

    def pragma(self, text: str) -> str | None:
        return None


class _Printer(Printer):
    def __init__(self, kernels: Sequence[CompiledKernel], device: Printer) -> None:
        self._continues_device = device.dialect.cplusplus
        super().__init__(_Host(), device.program)
        if self._continues_device:
            self.names.follow(device.names, lambda thing: isinstance(thing, Record))
        self._device = device.dialect
        self._platform = platform_for(device.dialect.mode)
        self._kernels = kernels
        self._device_kernels = {each.symbol: each for kernel in kernels for each in kernel.device_kernels}
        self._support = dict.fromkeys(("common", self._platform.driver))
        self._copies: dict[n.Function, n.Function] = {}

    def source(self) -> str:
        hosts = [kernel.host for kernel in self._kernels]
        namespace = f"okl_host_{hosts[0].name}"
        signatures = [self._signature(host) for host in hosts]
        self.require("\n".join(f"{prototype};" for prototype, _ in signatures))
        self.require(f"namespace {namespace} {{")
        launchers = [
            _LAUNCHER.format(
                prototype=prototype,
                name=host.name,
                driver=self._platform.driver,
                context=", ".join(name for _, name in self._platform.context),
                function=f"{namespace}::{self._host_code(host)}",
                arguments=", ".join(["okl_driver", *arguments]),
            )
            for host, (prototype, arguments) in zip(hosts, signatures, strict=True)
        ]
        self.require(f"}}  // namespace {namespace}")
        head = ["\n".join(self._platform.header), *map(support, self._support)]
        return "\n\n".join(filter(None, [*head, self.text_so_far(), *launchers])) + "\n"

    def _is_buffer(self, parameter: n.Symbol) -> bool:
        return self._device.target.buffers and isinstance(parameter.type, Pointer)

    def _signature(self, kernel: n.Function) -> tuple[str, list[str]]:
        """A launcher's prototype, and the arguments that it hands to the host code."""
        parameters, arguments = [type + name for type, name in self._platform.context], []
        with self.names.function():
            for parameter in kernel.parameters:
                name, is_buffer = self.names.local(parameter, parameter.name), self._is_buffer(parameter)
                parameters.append(f"cl_mem {name}" if is_buffer else self.declarator(parameter.type, name))
                arguments.append(f"okl_driver.address({name})" if is_buffer else name)
        return f"const char *okl_launch_{kernel.name}({', '.join(parameters)})", arguments

    def _host_code(self, kernel: n.Function) -> str:
        name = self.names.at_file_scope(kernel, kernel.name)
        with self.definition():
            parameters = [self.parameter(parameter, may_restrict=False) for parameter in kernel.parameters]
            driver = f"okl_{self._platform.driver} &okl_driver"
            self.function(f"static void {name}", [driver, *parameters], self._portable(kernel).body or ())
        return name

    def _portable(self, function: n.Function) -> n.Function:
        """Host code runs twice, so it must have no effects that we cannot see."""
        for node in walk.walk(*function.body or ()):
            is_cluster = isinstance(node, n.Builtin) and node.name.startswith("cluster_")
            if is_cluster or isinstance(node, n.Foreign | n.Asm):
                message = f"host code cannot use '{node.span.text}', which only a backend's compiler knows"
                raise TranslationError(message, node.span)
        return guarded(function)

    def helper(self, function: n.Function) -> str:
        if function not in self._copies:
            self._copies[function] = self._portable(function)
        return super().helper(self._copies[function])

    def _record(self, record: Record) -> str:
        is_vendors = isinstance(record, Vector) and self._device.has_vectors
        return record.name if is_vendors else super()._record(record)

    def _builtin(self, call: n.Builtin) -> Printed:
        if call.name in _SUPPORT_FILES:
            self._support[_SUPPORT_FILES[call.name]] = None
        if call.name != "resident":
            return super()._builtin(call)
        symbol, threads = call.arguments
        assert isinstance(symbol, n.String)
        kernel = self._described(self._device_kernels[symbol.data.decode()])
        return f"okl_driver.resident({kernel}, {self.text(threads, ASSIGNMENT)})", POSTFIX

    def statement(self, statement: n.Stmt) -> None:
        match statement:
            case n.Require():
                self._require(statement)
            case n.Launch():
                self._launch(statement)
            case _:
                super().statement(statement)

    def _require(self, require: n.Require) -> None:
        text = f"{require.message} ({require.span.position})"
        if require.values:
            text = text.replace("%", "%%").replace("{}", "%ld", len(require.values))
        message = quoted(text.encode("utf-8", "surrogateescape"))
        values = [self.text(build.converted(value, LONG), ASSIGNMENT) for value in require.values]
        self.line(f"if ({self.text(build.unary('!', require.condition))}) {{")
        self.line(f"  okl_fail({', '.join([message, *values])});")
        self.line("}")

    def _launch(self, launch: n.Launch) -> None:
        kernel = self._device_kernels[launch.kernel]
        arguments = [f"{{{self.listed(sizes)}}}" for sizes in (launch.grid, launch.block)]
        for parameter, argument in zip(kernel.parameters, launch.arguments, strict=True):
            text = self.text(argument, ASSIGNMENT)
            if self._is_buffer(parameter):
                arguments.append(f"okl_driver.buffer({text})")
                if parameter in kernel.moved_pointers:
                    arguments.append(f"okl_driver.offset({text})")
            else:
                arguments.append(text)
        self.line(f"okl_launch(okl_driver, {self._described(kernel)}, {', '.join(arguments)});")

    def _described(self, kernel: DeviceKernel) -> str:
        """The name of a constant that tells the driver about a device kernel."""
        plan, symbol = kernel.plan, kernel.symbol
        name = symbol.replace("_occa_", "okl_kernel_", 1)
        type, function = (f"decltype({symbol})", symbol) if self._continues_device else ("const char", f'"{symbol}"')
        cluster = ", ".join(map(str, plan.schedule.cluster))
        fields = f"{function}, {plan.shared_bytes}, {kernel.dynamic_shared}, {{{cluster}}}, {plan.simd_length or 0}"
        self.require(f"static const okl_kernel<{type}> {name} = {{{fields}}};")
        return name
