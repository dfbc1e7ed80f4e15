"""What a program means: its loops as plain C++, compiled by g++. Nothing here uses okl_py.

A variable for each position is an array, which counters on the @inner loops index. A loop with a barrier inside
is cut there. An array with a @dim gets a macro of its own name, which works out the index.
"""

import ctypes
import re
import subprocess

from tests.nests.model import Barrier, Compound, Parallel, PerPosition, Uniform, inside, lines
from tests.support import plain_c

PRELUDE = """static const int p0 = 0, p1 = 0, p2 = 0;
static int min(int a, int b) { return a < b ? a : b; }
#define VECTOR(name, T) struct name { T x, y, z; void operator+=(name o) { x += o.x, y += o.y, z += o.z; } }; \\
  static name make_##name(T x, T y, T z) { return {x, y, z}; }
VECTOR(uint3, unsigned) VECTOR(float3, float) VECTOR(double3, double)
#define fmax __builtin_fmax
bool fuses;
static float fused(float a, float b, float c) { return __builtin_fmaf(a, b, c); }
static double fused(double a, double b, double c) { return __builtin_fma(a, b, c); }
#define MULTIPLY_ADD(type, a, b, c) (fuses ? fused((type) (a), (type) (b), (type) (c)) : (a) * (b) + (c))
#define ADD_PRODUCT(type, sum, a, b) sum = MULTIPLY_ADD(type, a, b, sum)
#define POSITIONS [8][8][64]
#define HERE [p2][p1][p0]
#define EACH_POSITION for (int p2 = 0; p2 < 8; ++p2) for (int p1 = 0; p1 < 8; ++p1) for (int p0 = 0; p0 < 64; ++p0)
"""
_DIM = re.compile(r"(\w+)(\[\d+\])? @dim\((.*?)\)(?: @dimOrder\((.*?)\))?")


def source(program):
    kernel = Compound(f'extern "C" void {program.name}({", ".join(program.parameters)})', _plain(program.body))
    text = "\n".join([f"namespace of_{program.name} {{", *program.helpers, *lines([kernel]), "}", ""])
    text = re.sub(r"\bown\d+\b(?! POSITIONS)", r"\g<0> HERE", text)
    dims = _DIM.findall(text)
    text = re.sub(r"@(shared|atomic|reduce|restrict) ", "", _DIM.sub(r"\1\2", text))
    macros = "".join(_dim_macro(name, sizes, order) for name, _, sizes, order in dims)
    return macros + text + "".join(f"#undef {name}\n" for name, *_ in dims)


def _dim_macro(name, sizes, order):
    sizes, offset = sizes.split(", "), "0"
    for axis in reversed([int(axis) for axis in order.split(", ")] if order else range(len(sizes))):
        offset = f"(i{axis}) + {sizes[axis]} * ({offset})"
    return f"#define {name}({', '.join(f'i{axis}' for axis in range(len(sizes)))}) {name}[{offset}]\n"


def compile_all(programs, path):
    command = ["g++", "-O0", "-ffp-contract=off", "-w", "-shared", "-fPIC", "-x", "c++", "-", "-o", path]
    subprocess.run(command, input=PRELUDE + "".join(map(source, programs)), text=True, check=True)


def results(program, path, fuses):
    """The arguments after a call of the program in the library at `path`."""
    arguments, library = program.arguments(), ctypes.CDLL(str(path))
    ctypes.c_bool.in_dll(library, "fuses").value = fuses
    plain_c.call(library[program.name], *arguments)
    return arguments


def _plain(body):
    result = []
    for statement in body:
        match statement:
            case Parallel(axis=int()) if _holds_barrier(statement):
                result.append(Compound("", _plain(_cut([statement], statement.body))))
            case Parallel(start, condition, step, _, axis, inner):
                if axis is not None:
                    start, step = f"{start}, p{axis} = 0", f"{step}, ++p{axis}"
                result.append(Compound(f"for (int {start}; {condition}; {step})", _plain(inner)))
            case Compound(head, inner, tail):
                result.append(Compound(head, _plain(inner), tail))
            case PerPosition(type, name, dimensions, init):
                result.append(f"{type} {name} POSITIONS{dimensions};")
                if init:
                    copy = f"EACH_POSITION __builtin_memcpy(&{name}, &first, sizeof first);"
                    result.append(Compound("", [f"const {type} first{dimensions} = {init};", copy]))
            case Barrier():
                pass
            case _:
                result.append(statement)
    return result


def _holds_barrier(statement):
    return isinstance(statement, Barrier) or any(map(_holds_barrier, getattr(statement, "body", ())))


def _cut(loops, body):
    """Put `loops` around each stretch of `body` between barriers. Control flow around a barrier is uniform."""
    result, stretch = [], []
    for statement in body:
        if isinstance(statement, PerPosition):
            result.append(PerPosition(statement.type, statement.name))
            stretch.append(f"{statement.name} = {statement.init};")
        elif isinstance(statement, Uniform) or _holds_barrier(statement):
            result += inside(loops, stretch) if stretch else []
            stretch = []
            match statement:
                case Parallel():
                    result += _cut([*loops, statement], statement.body)
                case Compound(head, inner, tail):
                    result.append(Compound(head, _cut(loops, inner), tail))
                case Uniform():
                    result.append(statement)
        else:
            stretch.append(statement)
    return result + (inside(loops, stretch) if stretch else [])
