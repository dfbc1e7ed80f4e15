"""OpenCL C 1.2."""

from __future__ import annotations

import re
from typing import ClassVar

from okl_py.backends.c import reserved
from okl_py.backends.c.atomics import OPERATIONS, identifier, is_native, is_real_sum
from okl_py.backends.c.dialect import Dialect
from okl_py.backends.c.printing import Printing
from okl_py.backends.dialects import approximations, fusing
from okl_py.loadable import FAILURE_BYTES
from okl_py.machine.architecture import for_amd_target
from okl_py.passes.one_thread import needs_real_threads
from okl_py.plan import LaunchPlan, Target, Variant
from okl_py.shapes import padded
from okl_py.tree import nodes as n
from okl_py.tree.types import FLOAT, Scalar, Space

_FENCES = {Space.SHARED: "CLK_LOCAL_MEM_FENCE", Space.GLOBAL: "CLK_GLOBAL_MEM_FENCE"}
_EXTENSIONS = {
    "cl_khr_fp64": re.compile(r"\bdouble|(?<![\w.])(\d+\.\d*|\.\d+|\d+(?=[eE]))([eE][-+]?\d+)?(?![\w.])"),
    "cl_khr_int64_base_atomics": re.compile(r"\batom_"),
}
# The source refuses by itself, since whoever builds and launches it may not use a launcher of ours.
_NOT_FOR_POCL = """#ifdef POCL_DEVICE_ADDRESS_BITS
#error PoCL can get these kernels wrong. Translate them, and their launchers, with -k 'arch: "pocl"'.
#endif"""
_INSTRUCTIONS = {"": "xchg", "==": "cmpxchg"}
_COMPARE_AND_SWAP = """{T} {name}(volatile {space} {T} *target, {parameters}) {{{shortcut}
  volatile {space} {W} *const word = (volatile {space} {W} *) target;
  {W} seen = {prefix}_add(word, 0), before;
  do {{
    before = seen;
    const {T} old = as_{t}(before);{leave}
    const {T} updated = {new};
    seen = {prefix}_cmpxchg(word, before, as_{W}(updated));
  }} while (seen != before);
  return as_{t}(before);
}}"""

# Under contention, compare-and-swap is a thousand times slower than the instruction.
_NVIDIA_ADD = """
#ifdef __NV_CL_C_VERSION
  __asm__ volatile("red.global.add.f{bits} [%0], %1;" :: "l"(target), "{register}"(({T}) {sign}operand) : "memory");
  return 0;
#endif"""
_NVIDIA_FETCH = """
#ifdef __NV_CL_C_VERSION
  {T} fetched;
  __asm__ volatile("atom.global.add.f{bits} %0, [%1], %2;"
                   : "={register}"(fetched) : "l"(target), "{register}"(({T}) {sign}operand) : "memory");
  return fetched;
#endif"""

# The first work-item to fail writes its message, and gets true.
_RECORD_FAILURE = f"""bool okl_record_failure(__global int *failure, __constant char *message) {{
  if (atomic_xchg(failure, 1)) return false;
  for (int i = 0; i < {FAILURE_BYTES - 4} && message[i]; ++i) ((__global char *) (failure + 1))[i] = message[i];
  return true;
}}"""


class OpenCl(Dialect):
    mode = "OpenCL"
    extension = "cl"
    reserved = reserved.OPENCL
    cplusplus = False
    kernel_prefix = "__kernel"
    table_prefix = "__constant "
    shared_prefix = "__local "
    char = "char"
    restrict = "restrict"
    zeroes = "{0}"
    approximations = approximations.OPENCL
    spaces: ClassVar = {Space.GLOBAL: "__global", Space.SHARED: "__local", Space.CONSTANT: "__constant"}
    builtins: ClassVar = {
        "thread_index": "get_local_id({axis})",
        "block_index": "get_group_id({axis})",
        "grid_extent": "get_num_groups({axis})",
        "high_product": "mul_hi({all})",
        "sincos": "((void) (*({1}) = sincos({0}, {2})))",
        "assert": '((void) (({0}) || printf("%s\\n", {1})))',  # OpenCL has no way to stop a kernel.
        "reported_assert": '((void) (({0}) || (okl_record_failure({2}, {1}) && printf("%s\\n", {1}))))',
        "abs": "(({T}) abs({0}))",  # OpenCL's gives an unsigned result.
    }
    support: ClassVar = {"reported_assert": _RECORD_FAILURE}
    library: ClassVar = {
        **{f"{name}_{type}": f"return {name}({{0}});" for name in ("popcount", "clz") for type in ("uint", "ulong")},
        "float16_value": "return vload_half(0, (const __private half *) &{0});",
        "float16_bits": "ushort narrow; vstore_half_rte({0}, 0, (__private half *) &narrow); return narrow;",
    }

    def __init__(self, arch: str | None = None) -> None:
        limits, of_amd = (2**63 - 1,) * 3, for_amd_target(arch)
        target = Target(
            grid_limits=limits,
            address_spaces=True,
            buffers=True,
            may_lack_fma=True,
            emulates_threads=arch == "pocl",
            may_overlay_arrays=arch != "pocl",
            merges_read_only_loads=arch != "pocl" and not of_amd,
            architecture=of_amd,
            spills_unrolled_arrays=of_amd is not None,
        )
        super().__init__(target, arch)
        if arch == "pocl":
            # LLVM folds the address of a __local array into a static helper. PoCL then moves the array,
            # and corrects its address in the kernel alone.
            self.function_prefix = "static inline __attribute__((always_inline)) "

    def header(self, printer: Printing) -> list[str]:
        text = printer.text_so_far()
        used = [name for name, use in _EXTENSIONS.items() if use.search(text)]
        return [*(f"#pragma OPENCL EXTENSION {name} : enable" for name in used), fusing.OPENCL_OFF]

    def multiply_add(self, printer: Printing, real: Scalar) -> str:
        """The driver sets OKL_NO_FMA for a device that has none for `float`. OpenCL requires one for `double`.

        PoCL says that it has both on any CPU.
        """
        lacks_it = f"({fusing.X86_WITHOUT_FMA}) || OKL_NO_FMA" if real is FLOAT else fusing.X86_WITHOUT_FMA
        return fusing.fma_where_fast(printer, real, "fma", lacks_it)

    def kernel(self, printer: Printing, kernel: Variant) -> None:
        if not self.target.emulates_threads and needs_real_threads(kernel):
            printer.require(_NOT_FOR_POCL)
        super().kernel(printer, kernel)

    def qualifier(self, plan: LaunchPlan) -> str:
        if not (shape := plan.block or plan.bound):
            return ""
        attribute = "reqd_work_group_size" if plan.block and plan.exact else "work_group_size_hint"
        return f"__attribute__(({attribute}({','.join(map(str, padded(shape)))})))"

    def barrier(self, barrier: n.Barrier) -> str:
        return f"barrier({' | '.join(flag for space, flag in _FENCES.items() if space in barrier.fences)});"

    def math(self, name: str, real: Scalar) -> str:
        return name

    def atomic(self, printer: Printing, atomic: n.Atomic, address: str) -> str:
        type, op, space = atomic.target.type, atomic.op, atomic.space or Space.GLOBAL
        prefix = "atomic" if type.size == 4 else "atom"
        if is_native(atomic) and (type.size == 4 or op in ("+", "-", "", "==")):
            operands = ", ".join(
                printer.listed((value,)) if value.type is type else f"({type}) {printer.unary_operand(value)}"
                for value in filter(None, (atomic.expected, atomic.operand))
            )
            return f"{prefix}_{_INSTRUCTIONS.get(op) or OPERATIONS[op]}({address}, {operands})"
        shortcut = (_NVIDIA_FETCH if atomic.result else _NVIDIA_ADD).format(
            bits=8 * type.size, register=str(type)[0], T=type, sign=op.strip("+")
        )
        return self.updating(
            printer, atomic, address, f"{'fetch' if atomic.result else 'atomic'}_{space.value}", _COMPARE_AND_SWAP,
            shortcut=shortcut if is_real_sum(atomic) and space is Space.GLOBAL else "",
            space=self.spaces[space], t=identifier(type), W="uint" if type.size == 4 else "ulong", prefix=prefix,
        )  # fmt: skip
