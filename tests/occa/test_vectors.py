"""Under `okl run`, `float4` and its kin have the layout that OCCA gives them on each mode."""

import pytest

from okl_py.occa import translating, vectors
from okl_py.tree.types import PREDECLARED, Vector
from tests.occa.conftest import arrays
from tests.support import toolchains

pytestmark = pytest.mark.long

NAMES = [name for name, type in PREDECLARED.items() if isinstance(type, Vector)]
BODIES = """typedef struct { double mass; double4 at; } Body;
@kernel void read(const double3 *points, const Body *bodies, double *out) {
  for (int i = 0; i < 2; ++i; @tile(2, @outer, @inner)) {
    out[i] = points[i].z;
    out[2 + i] = bodies[i].at.x;
  }
}
@kernel void twice(double3 *points) {
  for (int i = 0; i < 2; ++i; @tile(2, @outer, @inner)) points[i] += make_double3(100, 100, 100);
}"""


@pytest.mark.parametrize(
    ("mode", "flag", "expected"),
    [
        ("Serial", "--strict", [2, 6, 1, 6]),
        ("OpenMP", "--strict", [2, 6, 1, 6]),
        ("Serial", "--check", [2, 6, 1, 6]),
        ("OpenCL", "--strict", [2, 6, 4, 12]),
    ],
)
def test_arrays_of_vectors_and_of_structs_that_hold_them(program, mode, flag, expected):
    program.write(BODIES)
    result = program.run("[8] [16] [4] read() [8] twice()", flag, mode=mode)
    *_, out, points = arrays(result)
    assert (out, points[:3], points[4:7]) == (expected, [100, 101, 102], [104, 105, 106])
    assert "0 errors, 0 warnings" in result.stderr if flag == "--check" else result.stderr == ""


def test_on_a_cpu_a_vector_is_only_as_aligned_as_its_components(program):
    program.write("""@kernel void copy(const double2 *from, double2 *to) {
      for (int i = 0; i < 1; ++i; @tile(1, @outer, @inner)) to[i] = from[i];
    }""")
    result = program.run("compiler_flags=-fsanitize=alignment [5:3:2] [3:1:2] copy()", "--strict")
    assert (arrays(result)[1], result.stderr) == ([0, 3, 4], "")


@pytest.mark.parametrize("mode", ["Serial", "OpenCL", pytest.param("CUDA", marks=pytest.mark.gpu)])
def test_every_vector_is_laid_out_as_occa_does(real, mode):
    """A vector's alignment shows in the size of a struct that has a `char` ahead of it.

    OCCA's parser takes the size of a variable, but not that of a type. Its launchers know no vectors, so the structs
    are declared in the loop.
    """
    toolchains.device(mode)
    structs = "".join(f"typedef struct {{ char tag; {name} value; }} with_{name};\n" for name in NAMES)
    types = [f"{prefix}{name}" for name in NAMES for prefix in ("", "with_")]
    real.write(f"""@kernel void sizes(double *out) {{
      for (int b = 0; b < 1; ++b; @outer) for (int i = 0; i < 1; ++i; @inner) {{
        {structs}
        {" ".join(f"{type} v{at}; out[{at}] = sizeof(v{at});" for at, type in enumerate(types))}
      }}
    }}""")
    words = f"vectors [{len(types)}] sizes()"
    assert arrays(real.run(words, "--strict", mode=mode)) == arrays(real.alone(words, mode=mode))


def test_every_vector_is_laid_out_as_hips_headers_do(tmp_path):
    types = vectors.of_occa("HIP")
    claims = [f"sizeof({name}) == {types[name].size} && alignof({name}) == {types[name].alignment}" for name in NAMES]
    source = "".join(f'static_assert({claim}, "");\n' for claim in claims)
    kernel = 'extern "C" __global__ void agrees() {}'
    assert "agrees" in toolchains.compile_hip(f"#include <hip/hip_runtime.h>\n{source}{kernel}", tmp_path)


@pytest.mark.parametrize(("mode", "is_hip_on_cuda", "size"), [("CUDA", "", 48), ("HIP", "", 64), ("HIP", "1", 48)])
def test_a_gpu_has_the_vectors_of_its_vendor(mode, is_hip_on_cuda, size):
    text = f'{BODIES}\nstatic_assert(sizeof(double3) == 24 && sizeof(Body) == {size}, "another layout");'
    arch = "sm_90" if mode == "CUDA" else ""
    request = translating.TranslationRequest("2.0.0", mode, arch, "k.okl", text, "", "", "", "", "", "", is_hip_on_cuda)
    assert translating.answer(request).refusal == ""


def test_the_library_takes_the_programs_vectors(stand_in):
    stand_in.write("""@kernel void draw(double *out) {
      for (int i = 0; i < 1; ++i; @tile(1, @outer, @inner)) {
        const uint4 words = okl_philox(make_uint4(0, 0, 0, 0), make_uint2(0, 0));
        out[0] = words.x;
        out[1] = (unsigned) (okl_random(0, 0) * 0x1p32);
      }
    }""")
    assert arrays(stand_in.run("[2] draw()", "--strict")) == [[0x6627E8D5, 0x6627E8D5]]
