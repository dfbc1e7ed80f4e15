"""nvcc gives the same binary with our brief header as with its own, or else an error after which it gets its own."""

import re
from pathlib import Path

import pytest

import okl_py as okl
from okl_py.occa.preloading import BRIEF_HEADER_FLAGS
from okl_py.tree.mathlib import SIGNATURES
from tests.support import toolchains

pytestmark = pytest.mark.long

DECLARED = re.findall(r"\b(?:UNARY|BINARY|TERNARY)\((\w+)", Path(BRIEF_HEADER_FLAGS[-1]).read_text())
KERNEL = """@kernel void each(const int n, double *d, float *f, int *i, unsigned *u, long *l, float4 *v) {{
  for (int k = 0; k < n; ++k; @tile(64, @outer, @inner)) {{ {} }}
}}"""
OTHERS = """
  i[k] = min(i[k], n) + max(i[k], 3) + abs(i[k]) + signbit(f[k]);
  u[k] = min(u[k], 7u) + max(u[k], 9u);
  l[k] = min(l[k], 7L) + max(l[k], 9L);
  v[k] = v[k] * 2.0f;
  @atomic d[0] += 1;
  @atomic i[0] += 1;"""
TOTAL = """@kernel void total(const int n, @restrict const double *x, double *sum) {
  for (int i = 0; i < n; ++i; @tile(64, @outer, @inner)) { @reduce *sum += x[i]; }
}"""


def compiled(folder, source, *flags):
    (folder / "k.cu").write_text(source)
    command = toolchains.program("nvcc"), "-cubin", "--fmad=false", *flags, "k.cu"
    return None if toolchains.run(*command, cwd=folder, check=False).returncode else (folder / "k.cubin").read_bytes()


@pytest.mark.parametrize("flags", [["-arch=sm_80"], ["-arch=sm_90", "--use_fast_math"]])
def test_all_that_it_declares_compiles_to_the_same_binary(tmp_path, flags):
    calls = []
    for at, name in enumerate(DECLARED, 1):
        for array in "df":
            place = f"{array}[{at} * n + k]"
            arguments = (f"{place} + {more}" for more, _ in enumerate(SIGNATURES[name].partition(":")[2]))
            calls.append(f"{place} = {name}({', '.join(arguments)});")
    source = okl.translate(KERNEL.format("\n".join(calls) + OTHERS) + TOTAL, "CUDA").source
    brief = compiled(tmp_path, source, *flags, *BRIEF_HEADER_FLAGS)
    assert len(DECLARED) > 20 and brief and brief == compiled(tmp_path, source, *flags)


@pytest.mark.parametrize("call", ["sqrt(*x)", "pow(2.0, (int) *x)", "min(*x, 1.0f)", "abs(*x)", "erff(*x)"])
def test_a_call_that_the_full_headers_would_resolve_otherwise_is_an_error(tmp_path, call):
    source = f'extern "C" __global__ void k(float *x) {{{{ *x = {call}; }}}}'
    assert compiled(tmp_path, source, *BRIEF_HEADER_FLAGS) is None


def test_the_full_headers_are_read_only_after_an_error(stand_in):
    stand_in.write(f'#!/bin/sh\necho "$*" >> commands\nexec {toolchains.program("nvcc")} "$@"', "logged")
    (stand_in.folder / "logged").chmod(0o755)
    stand_in.write(KERNEL.format("d[k] = CALL(d[k]);"))
    words = " ".join(f"defines/CALL={name} 1 [1] null null null null null each()" for name in ("sqrt", "erf"))
    result = stand_in.run(words, "--strict", mode="CUDA", env={"STAND_IN_COMPILER": "./logged -cubin -x cu"})
    commands = (stand_in.folder / "commands").read_text().splitlines()
    assert ["brief_cuda.h" in command for command in commands] == [True, True, False]
    assert result.stdout.count("CUDA _occa_each_0") == 2
