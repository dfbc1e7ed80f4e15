"""CUDA and HIP."""

from __future__ import annotations

from dataclasses import replace
from typing import ClassVar

from okl_py.backends.c import reserved
from okl_py.backends.c.atomics import OPERATIONS, Update, is_native, is_real_sum, operand_type
from okl_py.backends.c.dialect import Dialect
from okl_py.backends.c.printing import Printing
from okl_py.backends.dialects import approximations, fusing
from okl_py.machine.architecture import for_amd_target, for_capability
from okl_py.plan import LaunchPlan, Target
from okl_py.tree import nodes as n
from okl_py.tree.build import dereference, qualifiers_of
from okl_py.tree.types import DOUBLE, FLOAT, LONG, Pointer, Space, Type, innermost

_WORDS = {4: "unsigned int", 8: "unsigned long long"}
_BIT_CASTS: dict[Type, tuple[str, str]] = {
    FLOAT: ("__uint_as_float", "__float_as_uint"),
    DOUBLE: ("__longlong_as_double", "__double_as_longlong"),
}
_COUNTS = {
    "popcount_uint": "return __popc({0});",
    "popcount_ulong": "return __popcll({0});",
    "clz_uint": "return __clz((int) {0});",
    "clz_ulong": "return __clzll((long long) {0});",
}
_INSTRUCTIONS = {"-": "Add", "": "Exch", "==": "CAS"}
_COMPARE_AND_SWAP = """{T} {name}(volatile {T} *target, {parameters}) {{
  {W} seen = *(volatile {W} *) target, before;
  do {{
    before = seen;
    const {T} old = {from_bits}(before);{leave}
    const {T} updated = {new};
    seen = atomicCAS(({W} *) target, before, ({W}) {to_bits}(updated));
  }} while (seen != before);
  return {from_bits}(before);
}}"""
_ANYWHERE = """{T} {name}(volatile {T} *target, {parameters}) {{
  if (!{is_private}((const void *) target)) return {update};
  const {T} old = *({T} *) target;
  {test}*({T} *) target = {new};
  return old;
}}"""
# A warp adds the product of a 16 x 4 and a 4 x 8 matrix to its sums. Lane 4 * g + q gives rows g and g + 8 of the first
# and column g of the second, all at depth q. It has columns 2 * q and 2 * q + 1 of the same rows of the sums.
_WIDE_MMA = """#if __CUDA_ARCH__ >= 900
  asm volatile("mma.sync.aligned.m16n8k4.row.col.f64.f64.f64.f64 {%0, %1, %2, %3}, {%4, %5}, {%6}, {%0, %1, %2, %3};"
               : "+d"(sums[0]), "+d"(sums[1]), "+d"(sums[2]), "+d"(sums[3]) : "d"(upper), "d"(lower), "d"(column));
#elif"""
_MMA = """void okl_NAME(double *sums, const double upper, const double lower, const double column) {
#if __CUDA_ARCH__ >= 800
  for (int at = 0; at < 4; at += 2)
    asm volatile("mma.sync.aligned.m8n8k4.row.col.f64.f64.f64.f64 {%0, %1}, {%2}, {%3}, {%0, %1};"
                 : "+d"(sums[at]), "+d"(sums[at + 1]) : "d"(at ? lower : upper), "d"(column));
#else
  const int lane = (threadIdx.x + blockDim.x * (threadIdx.y + blockDim.y * threadIdx.z)) % 32;
  for (int depth = 0; depth < 4; ++depth)
    for (int at = 0; at < 4; ++at)
      sums[at] = fma(__shfl_sync(0xffffffff, at < 2 ? upper : lower, lane / 4 * 4 + depth),
                     __shfl_sync(0xffffffff, column, (lane % 4 * 2 + at % 2) * 4 + depth), sums[at]);
#endif
}"""

_COPY_ASYNC = """template <class T> static __device__ inline void okl_copy_async(T *to_shared, const T *from) {
#if __CUDA_ARCH__ >= 800
  asm volatile("cp.async.ca.shared.global [%0], [%1], %2;"
               :: "r"((unsigned) __cvta_generic_to_shared(to_shared)), "l"(from), "n"(sizeof(T)));
#else
  *to_shared = *from;
#endif
}"""
# The copies that a thread has begun since its last call become one batch. It then waits for all but the latest batches.
_AWAIT_COPIES = """template <int latest> static __device__ inline void okl_await_copies() {
#if __CUDA_ARCH__ >= 800
  asm volatile("cp.async.commit_group; cp.async.wait_group %0;" :: "n"(latest) : "memory");
#endif
}"""
_PINNED = """{T} okl_pinned({T} x) {
#ifdef __CUDA_ARCH__
  asm("" : "+{register}"(x));  // The compiler leaves this where it is, and so all that leads to it.
#endif
  return x;
}"""


class Cuda(Dialect):
    mode = "CUDA"
    extension = "cu"
    reserved = reserved.CUDA
    kernel_prefix = 'extern "C" __global__'
    function_prefix = "static __device__ inline "
    table_prefix = "static __device__ const "
    shared_prefix = "__shared__ "
    asm = "asm"  # NVRTC knows no other spelling.
    has_vectors = True
    approximations = approximations.CUDA
    has_signed_long_atomics: ClassVar[bool] = True
    has_double_atomics = True
    is_private: ClassVar[str] = "__isLocal"
    builtins: ClassVar = {
        "thread_index": "threadIdx.{letter}",
        "block_index": "blockIdx.{letter}",
        "grid_extent": "gridDim.{letter}",
        "assert": "assert(({0}))",  # It is a macro, which a comma in braces would confuse.
        "load_read_only": "__ldg({0})",
        "float_of_bits": "__uint_as_float({0})",
        "high_product": "__umul64hi({all})",
        "await_copies": "okl_await_copies<{0}>()",
        "any_lane": "__any_sync(0xffffffff, {0})",
        "cluster_rank": "((int) __clusterRelativeBlockRank())",
        "cluster_size": "((int) __clusterSizeInBlocks())",
        "cluster_peer": "(({T}) __cluster_map_shared_rank((const void *) ({0}), {1}))",
    }
    support: ClassVar = {
        "prefetch": """void okl_prefetch(const void *start, const unsigned bytes) {
#if __CUDA_ARCH__ >= 900
  const unsigned long long address = __cvta_generic_to_global(start), first = (address + 15) & ~15ULL;
  const unsigned size = (address + bytes - first) & ~15U;
  asm volatile("cp.async.bulk.prefetch.L2.global [%0], %1;" :: "l"(first), "r"(size));
#endif
}""",
        "pinned": _PINNED,
        "copy_async": _COPY_ASYNC,
        "await_copies": _AWAIT_COPIES,
        "mma": _MMA.replace("NAME", "mma").replace("#if", _WIDE_MMA),
        "mma_by_halves": _MMA.replace("NAME", "mma_by_halves"),
        "isnormal": "bool okl_isnormal(const float x) { return isfinite(x) && fabsf(x) >= 1.17549435e-38f; }\n"
        f"{function_prefix}"
        "bool okl_isnormal(const double x) { return isfinite(x) && fabs(x) >= 2.2250738585072014e-308; }",
    }
    library: ClassVar = {
        **_COUNTS,
        "float16_value": 'float wide; asm("cvt.f32.f16 %0, %1;" : "=f"(wide) : "h"({0})); return wide;',
        "float16_bits": 'unsigned short half; asm("cvt.rn.f16.f32 %0, %1;" : "=h"(half) : "f"({0})); return half;',
    }
    barriers: ClassVar = {
        "block": "__syncthreads();",
        "warp": "__syncwarp();",
        "cluster": "__cluster_barrier_arrive(); __cluster_barrier_wait();",
    }

    def __init__(self, arch: str | None = None) -> None:
        capability = int(arch[3:].rstrip("af")) if arch and arch.startswith("sm_") else 90
        target = Target(
            block_limit=1024,
            block_axis_limits=(1024, 1024, 64),
            grid_limits=(2**31 - 1, 65535, 65535),
            static_shared_limit=48 * 1024,
            constant_bytes=60 * 1024,  # There are 64 KiB, and the rest is left to included headers.
            shared_alignment=16,
            clusters=capability >= 90,
            prefetches=capability >= 90,
            copies_asynchronously=capability >= 80,
            merges_read_only_loads=True,
            has_read_only_loads=True,
            keeps_special_values=True,
            folds_special_values=False,
            sinks_multiply_adds=True,
            adds_doubles_in_memory=capability >= 60,
            architecture=for_capability(capability),
            has_cost_model=for_capability(capability) is not None,
            bounds_registers=True,
            has_warp_barriers=True,
        )
        super().__init__(target, arch)
        self.has_double_atomics = capability >= 60

    def header(self, printer: Printing) -> list[str]:
        return ["#ifndef __CUDACC_RTC__", "#include <assert.h>", "#endif"] if "assert(" in printer.text_so_far() else []

    def qualifier(self, plan: LaunchPlan) -> str:
        words = []
        if threads := plan.most_threads:
            second = f", {self._second_bound(plan, threads)}" if plan.min_blocks else ""
            words.append(f"__launch_bounds__({threads}{second})")
        if plan.schedule.clustered:
            words.append(f"__cluster_dims__({','.join(map(str, plan.schedule.cluster))})")
        return " ".join(words)

    def _second_bound(self, plan: LaunchPlan, threads: int) -> int | None:
        return plan.min_blocks

    def constant_prefix(self, table: n.Symbol) -> str:
        """The compiler would fold a const table into the code, where each `double` takes two registers."""
        return "static __constant__ " if innermost(table.type) is DOUBLE else "static __constant__ const "

    def barrier(self, barrier: n.Barrier) -> str:
        return self.barriers[barrier.scope]

    def atomic(self, printer: Printing, atomic: n.Atomic, address: str) -> str:
        type, op = atomic.target.type, atomic.op
        if atomic.space is None:
            return self._anywhere(printer, atomic, address)
        is_signed_choice = type is LONG and op in ("min", "max")
        adds_reals = is_real_sum(atomic) and (type is FLOAT or self.has_double_atomics)
        has_instruction = is_native(atomic) or adds_reals or (type is FLOAT and not op)
        if not has_instruction or (is_signed_choice and not self.has_signed_long_atomics):
            from_bits, to_bits = _BIT_CASTS.get(type, (f"({type}) ", ""))
            fields = {"W": _WORDS[type.size], "from_bits": from_bits, "to_bits": to_bits}
            return self.updating(printer, atomic, address, "atomic", _COMPARE_AND_SWAP, **fields)
        word = _WORDS[8] if type.is_integer and type.size == 8 else str(type)
        if is_signed_choice:
            word = "long long"
        if word != str(type) or "volatile" in qualifiers_of(atomic.target):
            address = f"({word} *) ({address})"
        operands = ", ".join(
            printer.listed((value,)) if str(value.type) == word else f"({word}) {printer.unary_operand(value)}"
            for value in filter(None, (atomic.expected, atomic.operand))
        )
        name = _INSTRUCTIONS.get(op) or OPERATIONS[op].title()
        return f"atomic{name}({address}, {f'-({operands})' if op == '-' else operands})"

    def _anywhere(self, printer: Printing, atomic: n.Atomic, address: str) -> str:
        """An atomic update through a pointer into any memory, as a helper may be given.

        An atomic instruction on a thread's own variable would be a fault.
        """

        def parameter(name: str, type: Type) -> n.Expr:
            return n.Foreign(atomic.span, type, None, name, (), False)

        type, other, test = atomic.target.type, operand_type(atomic), Update.of(atomic).is_needed
        within = replace(
            atomic,
            target=dereference(parameter("target", Pointer(type, frozenset({"volatile"})))),
            operand=parameter("operand", type if atomic.expected else other),
            expected=atomic.expected and parameter("expected", other),
            space=Space.GLOBAL,
        )
        fields = {"update": self.atomic(printer, within, "target"), "test": test and f"if ({test}) "}
        return self.updating(printer, atomic, address, "update", _ANYWHERE, is_private=self.is_private, **fields)


class Hip(Cuda):
    mode = "HIP"
    extension = "hip"
    has_vectors = False  # HIP's are classes, whose layout has changed between releases.
    has_signed_long_atomics = False  # ROCm 5.2 lacks them.
    approximations = approximations.HIP
    is_private = "__builtin_amdgcn_is_private"
    builtins: ClassVar = {
        **{name: text for name, text in Cuda.builtins.items() if name != "assert"},  # hipRTC has none.
    }
    support: ClassVar = {
        **Cuda.support,
        "assert": """void okl_assert(const bool holds, const char *message) {
  if (holds) return;
  printf("%s\\n", message);
  __builtin_trap();
}""",
    }
    library: ClassVar = _COUNTS
    barriers: ClassVar = {
        "block": "__syncthreads();",
        "warp": "__threadfence_block(); __builtin_amdgcn_wave_barrier(); __threadfence_block();",
    }

    def __init__(self, arch: str | None = None) -> None:
        target = Target(
            block_limit=1024,
            grid_limits=(2**31 - 1, 65535, 65535),
            axis_thread_limit=2**32 - 1,
            merges_read_only_loads=not (arch or "").startswith("gfx"),  # On NVIDIA's platform, hipcc calls nvcc.
            has_read_only_loads=True,
            architecture=for_amd_target(arch),
            bounds_registers=True,
            has_warp_barriers=True,
            spills_unrolled_arrays=not (arch or "").startswith("sm_"),
        )
        Dialect.__init__(self, target, arch)

    def header(self, printer: Printing) -> list[str]:
        return ["#ifndef __HIPCC_RTC__", "#include <hip/hip_runtime.h>", "#endif", fusing.CLANG_OFF]

    def footer(self) -> list[str]:
        return [fusing.CLANG_RESTORED]

    def _second_bound(self, plan: LaunchPlan, threads: int) -> int | None:
        """Waves for each execution unit, which is what HIP's second argument counts.

        The divisor is 4 because a compute unit of gfx90a has four execution units, with 512 registers a lane each.
        Given `__launch_bounds__(256, W)` and a kernel that wants more, hipcc 5.2 uses 256, 128 and 64 registers for
        W = 2, 4 and 8. That leaves room for W waves on each execution unit, which is W blocks of four waves on the
        compute unit. A divisor of 2 would take half the registers away for no reason.
        tests/passes/test_qualifiers.py holds this against the compiler.
        """
        wave = self.target.architecture.warp_threads if self.target.architecture else 64
        return -(-(plan.min_blocks or 1) * -(-threads // wave) // 4)
