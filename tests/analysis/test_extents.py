"""The error for a loop that the host cannot size names what stands in the way."""

import pytest

import okl_py as okl


@pytest.mark.parametrize(
    ("bound", "culprit"),
    [("counts[b]", "device memory"), ("*counts", "device memory"), ("count", "'count'")],
)
def test_the_error_names_what_the_host_cannot_know(bound, culprit):
    source = f"""
    @kernel void k(const int n, const int *counts, int *out) {{
      for (int b = 0; b < n; ++b; @outer) {{
        const int count = counts[b];
        for (int t = 0; t < {bound}; ++t; @inner) out[64 * b + t] = count;
      }}
    }}"""
    with pytest.raises(okl.TranslationError, match=f"its bounds depend on {culprit};"):
        okl.translate(source, "CUDA")


def test_the_error_for_an_inner_loop_offers_a_block_stride_loop_that_works():
    source = """
    @kernel void k(const int n, const int *starts, int *out) {
      for (int b = 0; b < n; ++b; @outer)
        for (int p = starts[b]; p < starts[b + 1]; ++p; @inner) out[p] = b;
    }"""
    with pytest.raises(okl.TranslationError, match=r"as with @tile\(32, , @inner\)"):
        okl.translate(source, "CUDA")
    assert okl.translate(source.replace("@inner", "@tile(32, , @inner)"), "CUDA").plans[0].block == (32, 1, 1)
