"""The last steps of a tree wait for one warp only."""

import numpy as np
import pytest

import okl_py as okl
from tests import toolchains
from tests.stages import nest

ALL = "for (int t = 0; t < 256; ++t; @inner)"
START = f"@shared int s[256]; {ALL} s[t] = a[256 * g + t];"
HALVING = f"for (int h = 128; h > 0; h >>= 1) {ALL} if (t < h)"
# Each tree, and how many of its barriers are the block's and the warp's.
TREES = {
    f"{HALVING} s[t] += s[t + h]; b[g] = s[0];": (3, 6),
    f"{HALVING} {{ s[t] += s[t + h]; a[256 * g + t] = 0; }} {ALL} if (t == 99) b[g] = s[0];": (4, 5),
    "".join(f"{ALL} if (t < {h}) s[t] += s[t + {h}];" for h in (128, 64, 32, 16, 8, 4, 2, 1)) + "b[g] = s[0];": (3, 5),
    f"for (int h = 128; h > 0; h /= 2) {ALL} if (t >= 256 - h) s[t] += s[t - h]; b[g] = s[255];": None,
    f"for (int h = 1; h < 256; h *= 2) {ALL} if (t % (2 * h) == 0) s[t] += s[t + h]; b[g] = s[0];": None,
}


@pytest.mark.parametrize("tree", TREES)
def test_only_what_the_first_warp_does_alone_is_narrowed(tree):
    assert "__syncwarp" not in okl.translate(nest(START + tree), "CUDA").source
    props = {"coarsen": 1, "pack": 1, "warp_finish": True}
    source = okl.translate(nest(START + tree), "CUDA", props).source.partition("// Variant")[0]
    counts = source.count("__syncthreads"), source.count("__syncwarp")
    assert counts == TREES[tree] if TREES[tree] else not counts[1]


@pytest.mark.parametrize("mode", ["Check", pytest.param("CUDA", marks=pytest.mark.gpu)])
def test_the_trees_do_not_race(mode):
    nests = [nest(START + tree).partition("{")[2][:-1] + "a += 256 * n, b += n;" for tree in TREES]
    text, props = f"@kernel void k(const int n, int *a, int *b) {{ {''.join(nests)} }}", {"warp_finish": True}
    n, flags = (2, {"compiler_flags": "-O0"}) if mode == "Check" else (5000, {})
    kernel = toolchains.device(mode).buildKernelFromString(text, "k", props | flags)
    a = np.random.default_rng(0).integers(-99, 99, (len(TREES), n, 256), np.int32)
    expected, sums = a.sum(2), np.zeros((len(TREES), n), np.int32)
    kernel(n, a, sums)
    np.testing.assert_array_equal(sums, expected)
    assert [step["applied"] for step in kernel.info[0]["optimizations"] if step["step"] == "warp_finish"] == [True]
