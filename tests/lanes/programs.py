"""Compiles many kernels with one signature into one program, and compares its results with the unoptimised ones."""

import platform
from pathlib import Path
from typing import NamedTuple

import okl_py as okl
from tests.platforms import guests
from tests.support import toolchains

PRELUDE = (Path(__file__).parent / "helpers.okl").read_text()
_PARAMETERS = (
    "const int n, const int w, const int k, @ const real *a, @ const real *b, @ const real *D, @ const int *map,"
    " @ real *u, @ real *v, @ real2 *p, @ real4 *q, @ int *marks, @ int *counts, @ real *total"
)
_FLAGS = "-std=c++17", "-w", "-fopenmp-simd", "-fno-math-errno", "-fno-strict-aliasing", "-ffp-contract=off"
_NATIVE = ("-march=native",) if platform.machine() == "x86_64" else ()
_MAIN = """{source}
typedef {real} real;
struct Launch {{
  const char *name;
  decltype(&okl_launch_{first}) kernel;
  int n, w, k, count;
  bool in_place;
}};
static const Launch launches[] = {{{launches}}};
#include "{header}"
"""


class Sizes(NamedTuple):
    """The arguments of one launch. `D` has `k * w` elements, and most other arrays have `count`."""

    n: int
    w: int
    k: int
    count: int


class Kernel(NamedTuple):
    """`a` has either sign, `b` is positive, `map` is a permutation, and `marks` is between 0 and 6."""

    name: str
    body: str
    launches: list[Sizes]
    is_restricted: bool = True
    """Without `@restrict`, every second launch gets one array for `a` and for `u`."""

    @property
    def text(self):
        parameters = _PARAMETERS.replace("@ ", "@restrict " if self.is_restricted else "")
        return f"@kernel void {self.name}({parameters}) {{\n{self.body}\n}}\n"


class Toolchain(NamedTuple):
    compilers: tuple[str, ...]
    """The first of these that is installed is used."""
    flags: tuple[str, ...]
    emulator: tuple[str, ...] = ()
    """The command that runs a cross compiler's programs."""


GCC = Toolchain(("g++",), ("-O3", "-DTRAPS"))
CLANG = Toolchain(("clang++", "clang++-15", "clang++-17", "clang++-19"), ("-O3",))
"""By default clang takes it that no operation on reals traps, in scalar code too."""
SANITIZED = Toolchain(("g++",), ("-O0", "-DTRAPS", "-fsanitize=address"))
"""Without optimisation every load that is printed is made, and so is every operation that might trap."""
NEON = Toolchain((guests.ARM_COMPILER,), ("-O3", "-fsigned-char"), guests.QEMU)
TOOLCHAINS = {"gcc": GCC, "clang": CLANG, "sanitized": SANITIZED, "neon": NEON}
_PLAIN = Toolchain(("g++",), ("-O0", "-DTRAPS"))


def translated(kernels, real, properties):
    types = "".join(f"typedef {real}{width} real{width};\n" for width in ("", 2, 4))
    return okl.translate(types + PRELUDE + "".join(kernel.text for kernel in kernels), "Serial", properties)


class Program:
    def __init__(self, kernels, real, properties):
        self._kernels, self._real, self._properties = kernels, real, properties
        self.translation = translated(kernels, real, properties)
        self._expected = None

    def text(self, translation):
        launches = [
            f'\n  {{"{kernel.name}", okl_launch_{kernel.name}, {", ".join(map(str, sizes))},'
            f" {int(at % 2 and not kernel.is_restricted)}}},"
            for kernel in self._kernels
            for at, sizes in enumerate(kernel.launches)
        ]
        return _MAIN.format(
            source=translation.source + translation.launcher(),
            real=self._real,
            first=self._kernels[0].name,
            launches="".join(launches),
            header=Path(__file__).parent / "main.hpp",
        )

    def unoptimised(self):
        rounding = {name: self._properties[name] for name in self._properties.keys() & {"fast_math", "fp_contract"}}
        return translated(self._kernels, self._real, rounding | {"optimize": False})

    def _results(self, translation, toolchain, path):
        compiler = toolchains.program(*toolchain.compilers)
        path.with_suffix(".cpp").write_text(self.text(translation))
        flags = *_FLAGS, *(() if toolchain.emulator else _NATIVE), *toolchain.flags
        toolchains.run(compiler, *flags, path.with_suffix(".cpp"), "-o", path)
        lines = toolchains.run(*toolchain.emulator, path).stdout.splitlines()
        assert len(lines) == sum(len(kernel.launches) for kernel in self._kernels)
        return lines

    def faults(self, toolchain, folder):
        """A line for each launch that fails, or that leaves other bits than it does with `optimize: false`."""
        actual = self._results(self.translation, toolchain, folder / "actual")
        self._expected = self._expected or self._results(self.unoptimised(), _PLAIN, folder / "expected")
        pairs = zip(actual, self._expected, strict=True)
        return [f"{line}, against {right}" for line, right in pairs if line != right or "failed" in right]
