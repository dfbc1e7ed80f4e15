"""What differs between targets, as spelling tables and a few methods over one printer."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import ClassVar

from okl_py.backends.c import reserved
from okl_py.backends.c.atomics import Update
from okl_py.backends.c.printing import Printing
from okl_py.plan import LaunchPlan, Target, Variant
from okl_py.tree import mathlib
from okl_py.tree import nodes as n
from okl_py.tree.types import FLOAT, PREDECLARED, Lanes, Opaque, Scalar, Space, Type

PLAIN_CHAR = Opaque("char")
"""The `char` of C++, which is unsigned on some hosts. That of OKL is signed everywhere."""
_SUPPORT = {
    "distance": """long okl_distance(const unsigned long from, const unsigned long to) {
  return to < from ? -1L : to - from < 1UL << 62 ? (long) (to - from) : 1L << 62;
}""",
    "fast_math": """bool okl_fast_math(void) {
#if defined(__FAST_MATH__) || defined(__FAST_RELAXED_MATH__) || defined(__INTEL_LLVM_COMPILER)
  return true;
#elif defined(__NO_SIGNED_ZEROS__) || (defined(__FINITE_MATH_ONLY__) && __FINITE_MATH_ONLY__)
  return true;
#else
  return false;
#endif
}""",
}


class Dialect:
    """The defaults are those of C++."""

    mode: ClassVar[str]
    extension: ClassVar[str]
    declared: ClassVar[frozenset[str]] = reserved.C_LIBRARY
    """What headers may declare at file scope."""
    reserved: ClassVar[frozenset[str]] = reserved.CPLUSPLUS
    cplusplus: ClassVar[bool] = True
    kernel_prefix: ClassVar[str] = 'extern "C"'
    function_prefix = "static inline "
    table_prefix: ClassVar[str] = "static const "
    shared_prefix: ClassVar[str] = ""
    char: ClassVar[str] = "signed char"
    asm: ClassVar[str] = "__asm__"
    restrict: ClassVar[str] = "__restrict__"
    zeroes: ClassVar[str] = "{}"
    """The initialiser of an aggregate that is zero throughout."""
    spaces: ClassVar[Mapping[Space, str]] = {}
    has_vectors: ClassVar[bool] = False
    """Whether `float4` and its kin are there already, with the layout that OKL gives them."""
    builtins: ClassVar[Mapping[str, str]] = {}
    """Spellings by name. `{0}` is an argument; `{axis}` and `{letter}` are the first as a number and as xyz."""
    support: ClassVar[Mapping[str, str]] = {}
    """Definitions by the name of the builtin that needs one. `{T}` is the call's type, `{R}` that of its first
    argument, and `{f}` is `f` if that is float."""
    library: ClassVar[Mapping[str, str]] = {}
    """Bodies that replace those of frontend/semantics/bits.h, by the function's name. `{0}` is its parameter."""
    approximations: ClassVar[Mapping[str, Sequence[str]]] = {}
    """The definitions that each quick builtin needs. It is one of the tables of dialects/approximations.py."""

    def __init__(self, target: Target, arch: str | None = None) -> None:
        self.target = target
        self.arch = arch
        self.long_long = False
        """Whether C++ is to have `long long` for OKL's `long`, as the property of that name asks."""
        self.predeclared: Mapping[str, Type] = PREDECLARED
        """The type names that need no header. `okl run` replaces the vectors by those that OCCA has on this mode."""

    def macros(self) -> list[tuple[str, str]]:
        """The macros that the source can test to tell where it will run."""
        macros = [("OKL_MODE", f'"{self.mode.upper()}"'), (f"OKL_MODE_{self.mode.upper()}", "1")]
        if self.target.clusters:
            macros.append(("OKL_HAS_CLUSTERS", "1"))
        if self.target.threads:
            macros.append(("OCCA_USING_GPU", "1"))
        return macros

    def is_reserved(self, name: str) -> bool:
        return name in self.reserved or bool(reserved.PATTERN.fullmatch(name))

    def header(self, printer: Printing) -> list[str]:
        """The first lines of a file. It is called last, so that it can ask what was used."""
        return []

    def footer(self) -> list[str]:
        """The last lines of a file, which undo the header's pragmas for code that includes the file."""
        return []

    def qualifier(self, plan: LaunchPlan) -> str:
        """What a device kernel promises about its block, or nothing."""
        return ""

    def kernel(self, printer: Printing, kernel: Variant) -> None:
        self.kernel_function(printer, kernel, "void ")

    def kernel_function(self, printer: Printing, kernel: Variant, result: str) -> None:
        parameters = [
            printer.parameter(parameter, kernel.keeps_restrict) for parameter in kernel.signature or kernel.parameters
        ]
        head = filter(None, (self.kernel_prefix, self.qualifier(kernel.plan), result + kernel.symbol))
        printer.function(" ".join(head), parameters, kernel.body)

    def entry(self, printer: Printing, kernel: Variant) -> None:
        """Print whatever else this package's runtime needs to start a device kernel."""

    def constant_prefix(self, table: n.Symbol) -> str:
        """What stands in the place of `table_prefix` for a table in constant memory."""
        return self.table_prefix

    def vector_definition(self, type: Lanes) -> str:
        raise AssertionError("only a CPU has explicit vectors")

    def barrier(self, barrier: n.Barrier) -> str:
        raise AssertionError("a target without threads has no barriers left")

    def atomic(self, printer: Printing, atomic: n.Atomic, address: str) -> str:
        """An expression that makes an update. If that has a `result`, it gives the old value."""
        raise AssertionError("each dialect has its own")

    def updating(
        self, printer: Printing, atomic: n.Atomic, address: str, name: str, text: str, **fields: object
    ) -> str:
        """Define a function for an update, from a template for `Update.format`, and call it."""
        update = Update.of(atomic)
        name = f"okl_{name}_{update.suffix}"
        printer.require(self.function_prefix + update.format(text, name=name, **fields))
        return f"{name}({address}, {printer.listed(tuple(filter(None, (atomic.expected, atomic.operand))))})"

    def loop_pragmas(self, loop: n.Loop) -> Sequence[str]:
        return loop.pragmas

    def pragma(self, text: str) -> Sequence[str]:
        """The lines that say it in this language, if any do."""
        return [f"#pragma {text}"]

    def math(self, name: str, real: Scalar) -> str:
        """The name of a function of the math library."""
        is_generic = mathlib.SIGNATURES[name].startswith("b")
        return f"{name}f" if real is FLOAT and not is_generic else name

    def multiply_add(self, printer: Printing, real: Scalar) -> str:
        """The name of the function for a product and a sum that the compiler has fused."""
        return self.math("fma", real)

    def builtin(self, printer: Printing, call: n.Builtin, arguments: list[str]) -> str:
        name, type = call.name, call.arguments[0].type if call.arguments else call.type
        if name == "multiply_add" and isinstance(type, Scalar):
            return f"{self.multiply_add(printer, type)}({', '.join(arguments)})"
        if name in self.approximations:
            for text in self.approximations[name]:
                printer.require(text.replace("{inline}", self.function_prefix))
            return f"okl_{name}({arguments[0]})"
        if definition := self.support.get(name) or _SUPPORT.get(name):
            text = (
                definition.replace("{T}", str(call.type))
                .replace("{R}", str(type))
                .replace("{f}", "f" if type is FLOAT else "")
                .replace("{register}", _register_for(call.type))
            )
            is_whole = text.startswith(("struct", "extern", "template", "#"))
            printer.require(text if is_whole else self.function_prefix + text)
        if name in self.builtins:
            axis = int(call.arguments[0].value or 0) if name.endswith(("_index", "_extent")) else 0
            result = printer.declarator(call.type) if "{T}" in self.builtins[name] else ""
            return self.builtins[name].format(
                *arguments, axis=axis, letter="xyz"[axis], T=result, all=", ".join(arguments)
            )
        if definition:
            name = f"okl_{name}"
        elif name in mathlib.SIGNATURES and isinstance(type, Scalar):
            name = self.math(name, type)
        return f"{name}({', '.join(arguments)})"


def _register_for(type: Type) -> str:
    """The letter by which NVIDIA's inline assembly asks for a register that holds a type."""
    if type.is_float:
        return "f" if type is FLOAT else "d"
    return "l" if type.is_integer and type.size == 8 else "r"
