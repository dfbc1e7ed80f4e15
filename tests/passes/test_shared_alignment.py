"""CUDA's `@shared` arrays are aligned for the widest load, so that every NVRTC merges loads as nvcc does."""

import re

import okl_py as okl
from tests.support.toolchains import compile_cuda

ROWS = """
@kernel void k(double *out) {
  for (int b = 0; b < 4; ++b; @outer) {
    @shared double first[ODD], rows[8][8];
    for (int i = 0; i < 64; ++i; @inner) {
      first[i] = out[64 * b + i];
      rows[i / 8][i % 8] = 2 * out[64 * b + i];
    }
    for (int i = 0; i < 64; ++i; @inner) out[64 * b + i] = first[63 - i] + rows[i % 8][2] * rows[i % 8][3];
  }
}
"""


def ptx(length=65, **props):
    return compile_cuda(okl.translate(ROWS, "CUDA", {"defines": {"ODD": length}, **props}).source).ptx


def alignments(text):
    return re.findall(r"\.shared \.align (\d+)", text)


def test_neighbouring_elements_are_loaded_together():
    text = ptx()
    assert alignments(text) == ["16", "16"]
    assert "ld.shared.v2" in text


def test_unoptimised_code_keeps_the_alignment_of_the_source():
    assert alignments(ptx(optimize=False)) == ["8", "8"]


def test_arrays_that_just_fit_get_no_padding():
    assert alignments(ptx(48 * 1024 // 8 - 64)) == ["8", "8"]
