"""How C++ spells the explicit vectors of passes/lanes/, in the extensions that GCC and clang share.

Arithmetic on them is written with C's operators. Each function below gives in every lane the very bits that its
namesake gives for a number. Where the compiler has no instruction for it, it works lane by lane.
"""

from __future__ import annotations

from okl_py.backends.c.printing import Printing
from okl_py.backends.dialects import approximations, fusing
from okl_py.tree import nodes as n
from okl_py.tree.types import FLOAT, Lanes

_TYPE = "typedef {T} {V} __attribute__((vector_size({bytes}), aligned({size})));"
_IN_LANE = """// The value of an expression in one lane, whose number the expression knows as `okl_lane`.
#define okl_in_lane(number, ...) ({ const int okl_lane = number; __VA_ARGS__; })"""
_ALL = """#define okl_in_all_lanes(count, ...) ({ \\
  bool okl_all = true; \\
  for (int okl_lane = 0; okl_lane < count; ++okl_lane) okl_all &= !!(__VA_ARGS__); \\
  okl_all; })"""
_LANE_BY_LANE = """  {V} result;
  for (int lane = 0; lane < {lanes}; ++lane) result[lane] = {value};
  return result;"""

_X86_FEATURES = {16: "__SSE2__", 32: "__AVX__", 64: "__AVX512F__"}
_X86_FMA = {16: "vfmaddp{s}(a, b, c)", 32: "vfmaddp{s}256(a, b, c)", 64: "vfmaddp{s}512_mask(a, b, c, -1, 4)"}
_X86_SQRT = {16: "sqrtp{s}(a)", 32: "sqrtp{s}256(a)", 64: "sqrtp{s}512_mask(a, a, -1, 4)"}
_X86_FIRST = "loadup{s}{bits}_mask"
_GCC = "!defined(__clang__)"


def definition(type: Lanes) -> str:
    """A vector needs no more alignment than its elements, so it may be anywhere in an array of them."""
    return _TYPE.format(T=type.element, V=type, bytes=type.size, size=type.element.size)


def is_on_vectors(call: n.Builtin) -> bool:
    """Whether `spelt` is to print a call. The others, such as `fmin`, have one text for numbers and for vectors."""
    return "lane" in call.name or (isinstance(call.type, Lanes) and not call.name.endswith(("min", "max")))


def spelt(printer: Printing, call: n.Builtin, arguments: list[str]) -> str:
    match call.name:
        case "this_lane":
            return "okl_lane"
        case "lane":
            return f"{arguments[0]}[{arguments[1]}]"
        case "lanes_all":
            printer.require(_ALL)
            return f"okl_in_all_lanes({', '.join(arguments)})"
    type = next(each.type for each in (call, *call.arguments) if isinstance(each.type, Lanes))
    functions = _Functions(printer, type)
    spellings = {
        "lanes_of_one": functions.repeat,
        "lanes_each": functions.each,
        "lanes_converted": functions.converted,
        "lanes_load": functions.load,
        "lanes_store": functions.store,
        "lanes_interleave": functions.interleave,
        "fma": functions.fma,
        "multiply_add": functions.multiply_add,
        "sqrt": functions.sqrt,
        "fabs": functions.fabs,
    }
    return spellings.get(call.name, functions.quick)(call, arguments)


class _Functions:
    """Each method defines what one builtin needs, and gives its call."""

    def __init__(self, printer: Printing, type: Lanes) -> None:
        self._printer, self._type, self._name = printer, type, printer.declarator(type)
        self._letter, self._f = ("s", "f") if type.element is FLOAT else ("d", "")

    def _function(self, result: str, name: str, parameters: str, body: str, arguments: list[str]) -> str:
        self._printer.require(f"static inline {result} {name}({parameters}) {{\n{body}\n}}")
        return f"{name}({', '.join(arguments)})"

    def _of_vectors(self, name: str, body: str, arguments: list[str]) -> str:
        parameters = ", ".join(f"const {self._name} {letter}" for letter in "abc"[: len(arguments)])
        return self._function(self._name, name, parameters, body, arguments)

    def _lane_by_lane(self, value: str, pragma: str = "") -> str:
        text = _LANE_BY_LANE.format(V=self._name, lanes=self._type.count, value=value)
        return text.replace("  for", f"  #pragma {pragma}\n  for") if pragma else text

    def _choosing(self, choices: dict[str, str], otherwise: str) -> str:
        """The body of a function, which gives the value of the first condition that holds."""
        lines = [f"#{'el' * bool(at)}if {test}\n  return {value};" for at, (test, value) in enumerate(choices.items())]
        return "\n".join([*lines, "#else", otherwise, "#endif"]) if lines else otherwise

    def _instructions(self, x86: dict[int, str], neon: str, *needs: str) -> dict[str, str]:
        """GCC's builtins for an operation. Clang finds the instruction by itself."""
        size, found = self._type.size, {}
        if size in x86:
            test = " && ".join([_GCC, *(f"defined({each})" for each in (_X86_FEATURES[size], *needs))])
            found[test] = f"__builtin_ia32_{x86[size].format(s=self._letter)}"
        if size == 16:
            found[f"{_GCC} && defined(__aarch64__)"] = neon.format(f"v{self._type.count}{self._letter}f")
        return found

    def _count(self, call: n.Builtin) -> tuple[int, str]:
        """How many lanes a call fills, and the end of its function's name."""
        used = int(call.arguments[0 if call.name == "lanes_each" else -1].value or 0)
        return used, f"{used}_of_{self._type.count}" if used < self._type.count else str(used)

    def _lanes(self, used: int, pattern: str) -> str:
        """The spare lanes repeat the last."""
        return ", ".join(pattern.format(min(lane, used - 1)) for lane in range(self._type.count))

    def repeat(self, call: n.Builtin, arguments: list[str]) -> str:
        body = f"  return {self._name}{{{self._lanes(1, 'x')}}};"
        return self._function(
            self._name, f"okl_repeat{self._type.count}", f"const {self._type.element} x", body, arguments
        )

    def each(self, call: n.Builtin, arguments: list[str]) -> str:
        used, count = self._count(call)
        name, lanes = f"okl_each_{self._type.element}{count}", self._lanes(used, "okl_in_lane({}, __VA_ARGS__)")
        self._printer.require(_IN_LANE)
        self._printer.require(f"#define {name}(...) ({self._name}{{ \\\n  " + lanes.replace("), ", "), \\\n  ") + "})")
        return f"{name}({arguments[1]})"

    def converted(self, call: n.Builtin, arguments: list[str]) -> str:
        return f"__builtin_convertvector({arguments[0]}, {self._name})"

    def load(self, call: n.Builtin, arguments: list[str]) -> str:
        used, count = self._count(call)
        if used == self._type.count:
            body = f"  return *(const {self._name} *) from;"
        else:
            last, builtin = (
                self._lanes(1, f"from[{used - 1}]"),
                _X86_FIRST.format(s=self._letter, bits=8 * self._type.size),
            )
            masked = f"__builtin_ia32_{builtin}(from, {self._name}{{{last}}}, {2**used - 1})"
            plain = f"  return {self._name}{{{self._lanes(used, 'from[{}]')}}};"
            body = self._choosing({f"{_GCC} && defined(__AVX512VL__)": masked} if used > 2 else {}, plain)
        return self._function(self._name, f"okl_load{count}", f"const {self._type.element} *from", body, arguments[:1])

    def store(self, call: n.Builtin, arguments: list[str]) -> str:
        used, count = self._count(call)
        if used == self._type.count:
            body = f"  *({self._name} *) to = a;"
        else:
            body = "\n".join(f"  to[{lane}] = a[{lane}];" for lane in range(used))
        parameters = f"{self._type.element} *to, const {self._name} a"
        return self._function("void", f"okl_store{count}", parameters, body, arguments[:2])

    def interleave(self, call: n.Builtin, arguments: list[str]) -> str:
        """Each round zips two vectors into two. One round interleaves two vectors, and two rounds four."""
        name, count, letters = self._name, self._type.count, "abcd"[: len(arguments) - 1]
        for half, first in (("low", 0), ("high", count // 2)):
            order = ", ".join(str(first + lane // 2 + lane % 2 * count) for lane in range(count))
            by_gcc = f"  return __builtin_shuffle(a, b, decltype(a < b){{{order}}});"
            body = self._choosing({"defined(__clang__)": f"__builtin_shufflevector(a, b, {order})"}, by_gcc)
            self._of_vectors(f"okl_zip_{half}", body, ["a", "b"])
        pairs = ["a, b"] if len(letters) == 2 else [f"okl_zip_{h}(a, c), okl_zip_{h}(b, d)" for h in ("low", "high")]
        zipped = [f"okl_zip_{half}({pair})" for pair in pairs for half in ("low", "high")]
        body = "\n".join(f"  (({name} *) to)[{at}] = {vector};" for at, vector in enumerate(zipped))
        parameters = ", ".join([f"{self._type.element} *to", *(f"const {name} {letter}" for letter in letters)])
        return self._function("void", "okl_store_interleaved", parameters, body, arguments)

    def fma(self, call: n.Builtin, arguments: list[str]) -> str:
        instructions = self._instructions(_X86_FMA, "__builtin_aarch64_fma{}(a, b, c)", "__FMA__")
        exact = self._lane_by_lane(f"__builtin_fma{self._f}(a[lane], b[lane], c[lane])")
        return self._of_vectors("okl_exact_fma", self._choosing(instructions, exact), arguments)

    def multiply_add(self, call: n.Builtin, arguments: list[str]) -> str:
        """A multiply-add is fused just where that of numbers is."""
        fused = f"  return {self.fma(call, list('abc'))};"
        return self._of_vectors("okl_fma_lanes", self._choosing({fusing.CPU_UNFUSED: "a * b + c"}, fused), arguments)

    def sqrt(self, call: n.Builtin, arguments: list[str]) -> str:
        instructions = self._instructions(_X86_SQRT, "__builtin_aarch64_sqrt{}(a)")
        by_lane = self._lane_by_lane(f"__builtin_sqrt{self._f}(a[lane])")
        return self._of_vectors("okl_sqrt", self._choosing(instructions, by_lane), arguments)

    def fabs(self, call: n.Builtin, arguments: list[str]) -> str:
        body = f"  typedef decltype(a < a) bits;\n  return ({self._name}) ((bits) a & ~(bits) -{self._name}{{}});"
        return self._of_vectors("okl_fabs", body, arguments)

    def quick(self, call: n.Builtin, arguments: list[str]) -> str:
        """These have no branch, so the compiler makes vector code of the loop."""
        for text in approximations.CPU[call.name]:
            self._printer.require(text.replace("{inline}", "static inline "))
        return self._of_vectors(
            f"okl_{call.name}", self._lane_by_lane(f"okl_{call.name}(a[lane])", "omp simd"), arguments
        )
