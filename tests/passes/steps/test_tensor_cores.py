"""Which loops go to the tensor cores, why the others do not, and that the sums are right."""

import re

import numpy as np
import pytest

import okl_py as okl
from tests.support import contractions, toolchains, warps
from tests.support.stages import all_steps_off, nest

FORCED = all_steps_off() | {"pack": 4, "tensor_cores": True}
PARAMETERS = "const int n, @restrict const double *D, @restrict const double *u, @restrict double *v, const int *list"
SEEDS = range(16)
PRODUCT = "D[32 * m + t] * s[m]"


def kernel(step=f"r += {PRODUCT};", before="", guard="", loop="m = 0; m < 32; ++m", declared="double r = 0"):
    summed = f"{declared}; {before} for (int {loop}) {{ {step} }} v[32 * g + t] = r;"
    body = f"@shared double s[32], w[32]; T{{ s[t] = w[t] = u[32 * g + t]; }} T{{ {guard} {{ {summed} }} }}"
    return nest(body, PARAMETERS, before="double twice(const double x) { return 2 * x; }")


def remark(text, mode="CUDA", **props):
    return contractions.remark(okl.translate(text, mode, FORCED | props).info)


@pytest.mark.parametrize(
    ("text", "shapes"),
    [
        (kernel(), "32 x 32 by 32 x 4"),
        (kernel("r = r - s[m] * D[32 * t + m];"), "32 x 32 by 32 x 4"),
        (kernel("const double a = D[32 * m + t], x = u[32 * g + m]; r = fma(a, x, r);"), "32 x 32 by 32 x 4"),
        (kernel(f"r += {PRODUCT}; q += D[32 * m + t] * w[m];", "double q = 1;"), "32 x 32 by 32 x 8"),
        (kernel(f"r += {PRODUCT}; q += D[32 * m + t + 1024] * s[m];", "double q = 1;"), "64 x 32 by 32 x 4"),
        (kernel(before="for (int m = 0; m < 32; ++m) r -= D[m + t] * w[m];"), "32 x 64 by 64 x 4"),
        (kernel(guard="if (t < 21 && list[g])", loop="m = 30; m > 0; m -= 2"), "21 x 15 by 15 x 4"),
        (kernel("r += D[32 * m + t] * row[m];", "const double *row = u + 32 * list[g];"), "32 x 32 by 32 x 4"),
        (kernel("r += D[1024 * g + 32 * m + t] * s[m];"), "32 x 32 by 32 x 1 4 times"),
    ],
)
def test_a_contraction_is_named_with_its_shape(text, shapes):
    said = remark(text)
    assert said["applied"] and re.fullmatch(rf"the loop at \S+:2:\d+ multiplies {shapes}", said["reason"])


@pytest.mark.parametrize(
    ("text", "reason"),
    [
        (kernel("r += s[m];"), "no loop inside @inner adds up products"),
        (kernel(loop="m = 0; m < n; ++m"), "number of trips is not constant"),
        (kernel(loop="m = 0; m < t; ++m"), "number of trips is not constant"),
        (kernel(declared="float r = 0"), "'r' is not a double"),
        (kernel("r += (float) D[32 * m + t] * (float) s[m];"), "not in double precision"),
        (kernel(f"r += {PRODUCT} + 1;"), "not a sum of products"),
        (kernel(f"r += {PRODUCT} + D[m + t] * w[m];"), "only 'reassociate'"),
        (kernel(f"r += {PRODUCT}; r += D[m + t] * w[m];"), "only 'reassociate'"),
        (kernel(f"r = r + {PRODUCT} + D[m + t] * w[m];"), "only 'reassociate'"),
        (kernel(f"const double p = {PRODUCT}; r += p;"), "not fused with their sums"),
        (kernel("r += D[32 * m + t] * r;"), "not a sum of products"),
        (kernel(f"if (list[m]) r += {PRODUCT};"), "does more than add products"),
        (kernel("r += twice(D[32 * m + t]) * s[m];"), "does more than add products"),
        (kernel(f"v[32 * g + t] += {PRODUCT};"), "writes to memory"),
        (kernel("r += D[32 * g + m + t] * s[(m + t) % 32];"), "no axis of the block tells its two factors apart"),
        (kernel("r += ((volatile const double *) D)[32 * m + t] * s[m];"), "is volatile"),
        (kernel("r += D[at + m] * s[m];", "int at = t; if (list[t]) at = 0;"), "only its own thread knows 'at'"),
        (kernel("r += D[at + m] * s[m];", "const int at = w[t]; w[t] = 0;"), "'w' may change after it is read"),
        (kernel(guard="if (32 * g + t < n)"), "a guard depends on both the row and the column"),
        (kernel(guard="if (list[t])"), "a guard on its rows reads memory"),
        (kernel(before="for (int again = 0; again < t; ++again)"), "may differ between positions"),
    ],
)
def test_what_stops_a_loop_is_said(text, reason):
    said = remark(text)
    assert not said["applied"] and reason in said["reason"]


@pytest.mark.parametrize(
    ("props", "is_applied"),
    [
        ({"reassociate": True}, True),
        ({"compiler_flags": "-O3 --use_fast_math"}, True),
        ({"compiler_flags": ["-ffast-math"]}, True),
        ({"compiler_flags": "--use_fast_math", "reassociate": False}, False),
        ({"compiler_flags": "-O3 -fno-fast-math"}, False),
        ({"compiler_flags": "--use_fast_math --fmad=false"}, False),
    ],
)
def test_a_sum_of_several_products_needs_leave_to_reassociate(props, is_applied):
    assert remark(kernel(f"r += {PRODUCT} + D[m + t] * w[m];"), **props)["applied"] is is_applied


@pytest.mark.parametrize(("mode", "arch"), [("CUDA", "sm_75"), ("CUDA", "sm_89"), ("HIP", None), ("OpenCL", None)])
def test_other_targets_get_the_usual_code(mode, arch):
    translation = okl.translate(kernel(), mode, FORCED | {"arch": arch})
    assert "no fast instruction" in contractions.remark(translation.info)["reason"] and "mma" not in translation.source


@pytest.mark.parametrize(
    ("arch", "min_blocks", "shape"), [("sm_90", 0, "m16n8k4"), ("sm_90", 12, "m8n8k4"), ("sm_80", 0, "m8n8k4")]
)
def test_the_output_compiles_to_the_instruction(arch, min_blocks, shape):
    source = okl.translate(kernel(), "CUDA", FORCED | {"arch": arch, "min_blocks": min_blocks}).source
    ptx = toolchains.compile_cuda(source, arch=arch).ptx
    assert set(re.findall(r"mma\.sync\S*", ptx)) == {f"mma.sync.aligned.{shape}.row.col.f64.f64.f64.f64"}


def test_a_last_warp_that_is_not_whole_counts_towards_the_bound():
    text = kernel().replace("t < 32", "t < 35").replace("s[32], w[32]", "s[35], w[35]")
    source = okl.translate(text, "CUDA", FORCED | {"pack": 6, "min_blocks": 5}).source
    assert "__launch_bounds__(210, 5)" in source and "m8n8k4" in toolchains.compile_cuda(source).ptx


def test_the_model_takes_them_for_a_shared_operator_and_not_for_a_slow_target():
    def said(**props):
        return contractions.remark(okl.translate_file(toolchains.ROOT / "examples/advection.okl", "CUDA", props).info)

    assert said()["applied"] and not said(arch="sm_86")["applied"] and not said(tensor_cores=False)["applied"]
    (info,) = okl.translate(kernel("r += D[1024 * g + 32 * m + t] * s[m];"), "CUDA").info
    assert re.match(
        "the cost model expects no gain from it: the loop at .* multiplies", contractions.remark([info])["reason"]
    )


def test_two_contractions_of_a_phase_and_an_operator_that_nobody_reads(tmp_path):
    """The second goes on from the first one's sums. With no element to work on, the operator may be null."""
    text = kernel(guard="if (list[g])", before=f"for (int m = 0; m < 7; ++m) r -= {PRODUCT};")
    program = warps.Program([okl.translate(text, "CUDA", FORCED)], tmp_path)
    D, u = (np.random.default_rng(0).integers(-9, 9, shape).astype(float) for shape in ((32, 32), (6, 32)))
    v, mask = np.zeros_like(u), np.array([1, 0, 1, 1, 0, 1], np.int32)
    assert program.call("k", 6, 0, u, v, 0 * mask) == ["_occa_k_0_tuned"] and not v.any()
    program.call("k", 6, D, u, v, mask)
    assert (v == mask[:, None] * (u[:, 7:] @ D[7:])).all()


def test_with_fusing_off_only_the_sources_own_fma_is_taken():
    assert "not fused with their sums" in remark(kernel(), fp_contract=False)["reason"]
    assert remark(kernel("r = fma(D[32 * m + t], s[m], r);"), fp_contract=False)["applied"]


def faults(seeds, folder, device=None):
    outcomes = list(contractions.outcomes(seeds, folder, device))
    assert all(said["applied"] for _, said, _ in outcomes)
    return {seed: fault for seed, _, fault in outcomes if fault}


@pytest.mark.long
def test_random_contractions_have_the_bits_of_a_chain_of_fma(serial, tmp_path):
    assert faults(SEEDS, tmp_path) == {}


@pytest.mark.parametrize("first", range(0, 60, 15))
def test_random_contractions_on_a_gpu(cuda, first, tmp_path):
    if not cuda._driver.arch.startswith(("sm_80", "sm_90", "sm_100")):
        pytest.skip("needs FP64 tensor cores")
    assert faults(range(first, first + 15), tmp_path, cuda) == {}
