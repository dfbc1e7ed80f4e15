"""SYCL 2020. A device kernel is a function for one work-item, and a host function that submits it."""

from __future__ import annotations

import math
import textwrap
from typing import ClassVar

from okl_py.backends.c import reserved
from okl_py.backends.c.atomics import OPERATIONS, is_native, is_real_sum
from okl_py.backends.c.dialect import Dialect
from okl_py.backends.c.printing import Printing
from okl_py.backends.dialects import approximations, fusing
from okl_py.backends.dialects.cpu import Serial
from okl_py.plan import LaunchPlan, Shape, Target, Variant
from okl_py.shapes import padded
from okl_py.tree import nodes as n
from okl_py.tree.types import CONST, Array, Scalar

_PORTABLE_CLUSTER = 8
_PRINTF = "sycl::ext::oneapi::experimental::printf"
_ATOMIC = """template <class T>
static inline auto okl_atomic(volatile T *target) {
  return sycl::atomic_ref<T, sycl::memory_order::relaxed, sycl::memory_scope::device>(*const_cast<T *>(target));
}"""
_COMPARE_AND_SWAP = """{T} {name}(volatile {T} *target, {parameters}) {{
  {T} old = okl_atomic(target).load();
  while (true) {{{leave}
    if (okl_atomic(target).compare_exchange_weak(old, ({T}) ({new}))) break;
  }}
  return old;
}}"""
_IN_CLUSTERS = """// Each way of launching needs a kernel of its own type, which `make` gives for each type of argument.
template <class Make>
static void okl_in_clusters(sycl::queue &queue, sycl::handler &handler, const sycl::nd_range<3> &range,
                            const sycl::range<3> &cluster, const Make &make) {
#if __has_include(<sycl/ext/oneapi/experimental/cluster_group_prop.hpp>)
  namespace extension = sycl::ext::oneapi::experimental;
  if (queue.get_device().has(sycl::aspect::ext_oneapi_cuda_cluster_group)) {
    const extension::properties properties{extension::cuda::cluster_size(cluster)};
    return extension::nd_launch(handler, extension::launch_config(range, properties), make(std::true_type()));
  }
#endif
  handler.parallel_for(range, make(std::false_type()));
}"""
_SUBMIT = """extern "C" void {symbol}(
    {parameters}) {{
  okl_queue.submit([&](sycl::handler &okl_handler) {{
{commands}
  }});
}}"""
_PLAIN = """okl_handler.parallel_for(okl_range, {kernel} {{
  {call};
}});"""
_CLUSTERED = """#pragma clang diagnostic push
#pragma clang diagnostic ignored "-Wignored-attributes"  // DPC++ warns of any attribute beside any property.
okl_in_clusters(okl_queue, okl_handler, okl_range, sycl::range<3>({cluster}), [&](auto) {{
  return {kernel} {{
    {call};
  }};
}});
#pragma clang diagnostic pop"""


def _with_result(name: str, result: str, parameters: str, arguments: str) -> str:
    """A function of the math library that gives a second result through a pointer, which SYCL wants wrapped."""
    return f"""{{T}} okl_{name}({parameters}, {result} *second) {{
  {result} value;
  using sycl::access::address_space, sycl::access::decorated;
  const auto pointer = sycl::address_space_cast<address_space::private_space, decorated::no>(&value);
  const {{T}} first = sycl::{name}({arguments}, pointer);
  *second = value;
  return first;
}}"""


def _last_fastest(shape: Shape) -> str:
    return ",".join(map(str, reversed(padded(shape))))


class Sycl(Dialect):
    mode = "SYCL"
    extension = "cpp"
    reserved = reserved.SYCL
    approximations = approximations.SYCL
    builtins: ClassVar = {
        "printf": f"{_PRINTF}({{all}})",
        "assert": f'((void) (({{0}}) || {_PRINTF}("%s\\n", {{1}})))',  # SYCL has no way to stop a kernel.
    }
    support: ClassVar = {
        **{name: Serial.support[name] for name in ("min", "max", "abs")},  # SYCL's refuse a bool or an enumerator.
        "high_product": "{T} okl_high_product(const {T} a, const {T} b) { return sycl::mul_hi(a, b); }",
        "frexp": _with_result("frexp", "int", "const {T} x", "x"),
        "modf": _with_result("modf", "{T}", "const {T} x", "x"),
        "remquo": _with_result("remquo", "int", "const {T} x, const {T} y", "x, y"),
    }
    library: ClassVar = {
        **{
            f"{name}_{type}": f"return sycl::{name}({{0}});"
            for name in ("popcount", "clz")
            for type in ("uint", "ulong")
        },
        "float16_value": "return sycl::bit_cast<sycl::half>({0});",
        "float16_bits": "return sycl::bit_cast<unsigned short>(sycl::half({0}));",
    }
    _INDICES: ClassVar = {"thread_index": "get_local_id", "block_index": "get_group", "grid_extent": "get_group_range"}

    def __init__(self, arch: str | None = None) -> None:
        """The limits are those of CUDA and HIP, on which SYCL may run."""
        target = Target(
            grid_limits=(2**31 - 1, 65535, 65535),
            axis_thread_limit=2**31 - 1,
            cluster_hints=True,
            emulates_threads=arch == "pocl",
        )
        super().__init__(target, arch)
        if arch == "pocl":  # The OpenCL dialect says why.
            self.function_prefix = "static inline __attribute__((always_inline)) "

    def header(self, printer: Printing) -> list[str]:
        return ["#include <sycl/sycl.hpp>", fusing.CLANG_OFF]

    def footer(self) -> list[str]:
        return [fusing.CLANG_RESTORED]

    def qualifier(self, plan: LaunchPlan) -> str:
        words = []
        if shape := plan.block or plan.bound:
            attribute = "reqd_work_group_size" if plan.block and plan.exact else "work_group_size_hint"
            words.append(f"[[sycl::{attribute}({_last_fastest(shape)})]]")
        if plan.simd_length:
            words.append(f"[[sycl::reqd_sub_group_size({plan.simd_length})]]")
        return " ".join(words)

    def kernel(self, printer: Printing, kernel: Variant) -> None:
        """The `@shared` variables are the members of one struct in local memory, passed on by reference."""
        declarations = [s for s in kernel.body if isinstance(s, n.Declare) and s.symbol.storage is n.Storage.SHARED]
        shared = [declaration.symbol for declaration in declarations]
        parameters = [printer.parameter(parameter, kernel.keeps_restrict) for parameter in kernel.parameters]
        members = []
        for symbol in shared:
            name, qualifiers = printer.names.local(symbol, symbol.name), symbol.qualifiers - CONST
            reference = f"(&{name})" if isinstance(symbol.type, Array) else f"&{name}"
            parameters.append(printer.declarator(symbol.type, reference, qualifiers))
            alignment = f"alignas({symbol.alignment}) " if symbol.alignment > symbol.type.alignment else ""
            members.append(f"  {alignment}{printer.declarator(symbol.type, name, qualifiers)};\n")
        if members:
            printer.require(f"struct {kernel.symbol}_shared {{\n{''.join(members)}}};")
        body = tuple(statement for statement in kernel.body if statement not in declarations)
        head = f"{self.function_prefix}void {kernel.symbol}_item"
        printer.function(head, ["const sycl::nd_item<3> &okl_item", *parameters], body)
        printer.line(f"\n{self._submission(printer, kernel, shared)}")

    def _submission(self, printer: Printing, kernel: Variant, shared: list[n.Symbol]) -> str:
        names, cluster = printer.names, kernel.plan.schedule.cluster
        if clustered := 1 < math.prod(cluster) <= _PORTABLE_CLUSTER:
            printer.require(_IN_CLUSTERS)
        parameters = [printer.declarator(each.type, names[each]) for each in kernel.parameters]
        arguments = [*(names[each] for each in kernel.parameters), *(f"okl_shared[0].{names[each]}" for each in shared)]
        allocation = f"sycl::local_accessor<{kernel.symbol}_shared> okl_shared(1, okl_handler);\n" if shared else ""
        launch = (_CLUSTERED if clustered else _PLAIN).format(
            kernel=f"[=](const sycl::nd_item<3> okl_item) {self.qualifier(kernel.plan)}".rstrip(),
            call=f"{kernel.symbol}_item({', '.join(['okl_item', *arguments])})",
            cluster=_last_fastest(cluster),
        )
        return _SUBMIT.format(
            symbol=kernel.symbol,
            parameters=",\n    ".join(["sycl::queue &okl_queue", "const sycl::nd_range<3> &okl_range", *parameters]),
            commands=textwrap.indent(allocation + launch, "    "),
        )

    def barrier(self, barrier: n.Barrier) -> str:
        """A sub-group may be narrower than a warp, so `warp` waits for the whole work-group too."""
        return "sycl::group_barrier(okl_item.get_group());"

    def math(self, name: str, real: Scalar) -> str:
        return f"sycl::{name}"

    def builtin(self, printer: Printing, call: n.Builtin, arguments: list[str]) -> str:
        if call.name in self._INDICES:
            return f"okl_item.{self._INDICES[call.name]}({2 - int(call.arguments[0].value or 0)})"
        if call.name == "sincos":
            real = call.arguments[0].type
            printer.require(
                f"{self.function_prefix}void okl_sincos(const {real} x, {real} *sine, {real} *cosine) {{\n"
                "  *sine = sycl::sin(x);\n  *cosine = sycl::cos(x);\n}"
            )
            return f"okl_sincos({', '.join(arguments)})"
        return super().builtin(printer, call, arguments)

    def atomic(self, printer: Printing, atomic: n.Atomic, address: str) -> str:
        printer.require(_ATOMIC)
        if atomic.expected or not (is_native(atomic) or is_real_sum(atomic) or not atomic.op):
            return self.updating(printer, atomic, address, "atomic", _COMPARE_AND_SWAP)
        method = "fetch_" * bool(atomic.op) + OPERATIONS[atomic.op]
        return f"okl_atomic({address}).{method}({printer.listed((atomic.operand,))})"
