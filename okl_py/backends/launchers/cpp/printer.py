"""Prints each kernel's host code as a C++ function, with the same meaning as its Python launcher.

The output has the launchers' prototypes; a namespace with the host code, its own copies of helpers and tables,
and the support code that it uses; and last the launchers, which run the host code and turn a failure into a
message. Host code is a template over the driver, so that it can come ahead of that.

Host code runs twice: first to check every launch of the call, and then to make them. Its `printf` prints once. It also
picks an element-wise nest's vectorised variant, sizes persistent grids, splits grids that exceed the backend's limits,
and on CUDA opts in to `@shared` data beyond 48 KB and to clusters of more than 8 blocks.
"""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Sequence
from typing import ClassVar

from okl_py.backends.c.dialect import Dialect
from okl_py.backends.c.expressions import ASSIGNMENT, POSTFIX, Printed, quoted, with_plain_char
from okl_py.backends.c.layout import broken
from okl_py.backends.c.long_long import with_long_long
from okl_py.backends.c.printer import Printer
from okl_py.backends.c.printing import Printing
from okl_py.backends.dialects.cpu import Serial
from okl_py.backends.dialects.stopping import can_stop
from okl_py.backends.launchers.cpp.excerpts import Support
from okl_py.backends.launchers.cpp.guards import guarded
from okl_py.backends.launchers.cpp.platforms import platform_for
from okl_py.diagnostics import TranslationError
from okl_py.passes.one_thread import needs_real_threads
from okl_py.plan import CompiledKernel, Variant
from okl_py.tree import build, walk
from okl_py.tree import nodes as n
from okl_py.tree.types import LONG, Pointer, Record, Scalar, Vector

_SHARED_SUPPORT = ("common", "arithmetic")
_LAUNCHER = """{prototype} {{
  return {namespace}::okl_run("{name}", [&] {{
    {namespace}::okl_{driver} okl_driver{{{members}}};
    {call};
  }});
}}"""


def cpp_launchers(kernels: Sequence[CompiledKernel], device: Printer) -> str:
    """`device` has printed the device kernels. Unless those are OpenCL C, this text continues them."""
    text, dialect = _CppLaunchers(kernels, device).source() if kernels else "", device.dialect
    return with_long_long(text, dialect.has_vectors and dialect.cplusplus) if dialect.long_long else text


class _Host(Serial):
    declared = Serial.declared | {"dim3", "sycl"}  # The drivers use these, in the namespace of the host code.
    builtins: ClassVar = {
        "printf": "(okl_checking ? __builtin_printf({all}) : __builtin_snprintf(nullptr, 0, {all}))",
        "checked": "okl_checked({0})",
        "holds": "okl_holds([&] {{ return {0}; }})",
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
        "assert": """void okl_assert(const bool holds, const char *message) {
  if (!holds) okl_fail("%s", message);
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

    def __init__(self, device: Dialect) -> None:
        super().__init__()
        self._device = device

    def pragma(self, text: str) -> Sequence[str]:
        return []

    def multiply_add(self, printer: Printing, real: Scalar) -> str:
        """Where the host works out a value of the nest to size it, it must round as the device does."""
        return self.math("fma", real) if self._device.target.threads else super().multiply_add(printer, real)


class HostPrinter(Printer):
    """Prints host code, whose launches are calls of a driver. A subclass gives the drivers, and a way in."""

    def __init__(self, kernels: Sequence[CompiledKernel], device: Printer, continues_device: bool) -> None:
        self._continues_device = continues_device
        super().__init__(_Host(device.dialect), device.program)
        if continues_device:
            self.names.follow(device.names, lambda thing: isinstance(thing, Record))
        self._device = device.dialect
        self._hosts = [kernel.host for kernel in kernels]
        self._namespace = f"okl_host_{self._hosts[0].name}"
        self._device_kernels = {each.symbol: each for kernel in kernels for each in kernel.device_kernels}
        self._copies: dict[n.Function, n.Function] = {}

    @abstractmethod
    def _driver_call(self, method: str, kernel: Variant, arguments: list[str]) -> str:
        """A call of the driver's `launch` or `resident`, in the form for what the kernel needs of the device."""

    def _checks(self, kernel: Variant) -> list[str]:
        """The statements that precede a launch."""
        return []

    def _with_support(self, host_code: str, launchers: str, support: Support, *drivers: str) -> list[str]:
        """The parts of a file from its namespace on."""
        ahead = support.used_by(host_code, *_SHARED_SUPPORT)
        driver = support.used_by(host_code + launchers, *drivers)
        behind = support.used_by(driver + launchers, *_SHARED_SUPPORT)
        return [
            f"namespace {{\nnamespace {self._namespace} {{",
            ahead,
            host_code,
            "// Support code, as far as these kernels use it.",
            behind,
            driver,
            f"}}  // namespace {self._namespace}\n}}  // namespace",
            launchers,
        ]

    def _is_buffer(self, parameter: n.Symbol) -> bool:
        return self._device.target.buffers and isinstance(parameter.type, Pointer)

    def _host_code(self, kernel: n.Function) -> str:
        name = self.names.at_file_scope(kernel, kernel.name)
        with self.definition():
            parameters = [self.parameter(parameter, may_restrict=False) for parameter in kernel.parameters]
            body = self._portable(kernel).body or ()
            if len(body) == 1 and isinstance(body[0], n.Block):
                body = body[0].body
            self.line("template <class okl_platform>")
            self.function(f"void {name}", ["okl_platform &okl_driver", *parameters], body)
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
        is_vendors = isinstance(record, Vector) and self._device.has_vectors and self._continues_device
        return record.name if is_vendors else super()._record(record)

    def _builtin(self, call: n.Builtin) -> Printed:
        if call.name != "resident":
            return super()._builtin(call)
        symbol, threads = call.arguments
        assert isinstance(symbol, n.String)
        kernel = self._device_kernels[symbol.data.decode()]
        return self._driver_call("resident", kernel, [self.text(threads, ASSIGNMENT)]), POSTFIX

    def statement(self, statement: n.Stmt) -> None:
        match statement:
            case n.Require():
                self._require(statement)
            case n.Declare(init=n.Builtin(name="scratch", arguments=(size,))):
                name = self.names.local(statement.symbol, statement.symbol.name)
                self.line(f"const auto &okl_scratch = okl_driver.scratch({self.text(size)});")
                self.line(f"{self.declarator(statement.symbol.type, name)} = okl_scratch.data;")
            case n.Launch():
                self._launch(statement)
            case _:
                super().statement(statement)

    def _require(self, require: n.Require) -> None:
        text = f"{require.message} ({require.span.position})".replace("%", "%%")
        text = text.replace("{}", "%ld", len(require.values))
        message = quoted(text.encode("utf-8", "surrogateescape"))
        values = [self.text(build.converted(value, LONG), ASSIGNMENT) for value in require.values]
        match require.condition:
            case n.Unary(op="!", operand=failure):
                pass
            case condition:
                failure = build.unary("!", condition)
        self.line(f"if ({self.text(failure)}) {{")
        with self.indented():
            self.line(f"okl_fail({', '.join([message, *values])});")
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
        for check in self._checks(kernel):
            self.line(check)
        is_stoppable = isinstance(self._device, Serial) and can_stop(*kernel.body)
        self.line(f"{self._driver_call('launch_stoppable' if is_stoppable else 'launch', kernel, arguments)};")


class _CppLaunchers(HostPrinter):
    def __init__(self, kernels: Sequence[CompiledKernel], device: Printer) -> None:
        super().__init__(kernels, device, continues_device=device.dialect.cplusplus)
        self._platform = platform_for(device.dialect.mode)

    def source(self) -> str:
        namespace = self._namespace
        signatures = [self._signature(host) for host in self._hosts]
        self.require("\n".join(broken(f"{prototype};", 0) for prototype, _ in signatures))
        declarations = self.text_so_far()
        members = [*(name for _, name in self._platform.context), *self._platform.other_members]
        launchers = "\n\n".join(
            _LAUNCHER.format(
                prototype=broken(prototype, 0),
                namespace=namespace,
                name=host.name,
                driver=self._platform.driver,
                members=", ".join(members),
                call=broken(f"{namespace}::{self._host_code(host)}({', '.join(['okl_driver', *arguments])})", 4),
            )
            for host, (prototype, arguments) in zip(self._hosts, signatures, strict=True)
        )
        host_code = self.text_so_far().removeprefix(declarations).strip()
        parts = self._with_support(host_code, launchers, Support(), self._platform.driver)
        return "\n\n".join(filter(None, ["\n".join(self._platform.header), declarations, *parts])) + "\n"

    def _signature(self, kernel: n.Function) -> tuple[str, list[str]]:
        """A launcher's prototype, which has plain `char`, and the arguments that it hands to the host code."""
        parameters, arguments = [type + name for type, name in self._platform.context], []
        with self.names.function():
            for parameter in kernel.parameters:
                name, type = self.names.local(parameter, parameter.name), with_plain_char(parameter.type)
                if self._is_buffer(parameter):
                    parameters.append(f"cl_mem {name}")
                    arguments.append(f"okl_driver.address({name})")
                else:
                    parameters.append(self.declarator(type, name))
                    arguments.append(name if type == parameter.type else f"({self.declarator(parameter.type)}) {name}")
        return f"const char *okl_launch_{kernel.name}({', '.join(parameters)})", arguments

    def _checks(self, kernel: Variant) -> list[str]:
        needs = {"shared": kernel.plan.shared_bytes, "simd_length": kernel.plan.simd_length}
        arguments = {name: str(amount) for name, amount in needs.items() if amount}
        if not self._device.target.emulates_threads and needs_real_threads(kernel):
            arguments["real_threads"] = ""
        return [f"okl_driver.check_{name}({arguments[name]});" for name in self._platform.checks if name in arguments]

    def _driver_call(self, method: str, kernel: Variant, arguments: list[str]) -> str:
        driver, function = "okl_driver", kernel.symbol if self._continues_device else f'"{kernel.symbol}"'
        if kernel.dynamic_shared:
            driver += f".with_shared({function}, {kernel.dynamic_shared})"
        if kernel.plan.schedule.clustered and self._device.target.clusters:
            method += "_clusters"
            arguments = [f"{{{', '.join(map(str, kernel.plan.schedule.cluster))}}}", *arguments]
        return f"{driver}.{method}({', '.join([function, *arguments])})"
