"""Declared and proved bounds, and specialisation."""

import math
import re

import numpy as np
import pytest

import okl_py as okl
from okl_py.runtime.calls.specializations import MOST_SPECIALIZATIONS
from tests.support import toolchains


def kernel(attribute="", x="w", y="h"):
    return f"""@kernel void k(const int w, const int h, int *out) {{
      for (int i = 0; i < 1; ++i; @tile(1, @outer, @inner)) out[0] += 1;
      {attribute} for (int g = 0; g < 2; ++g; @outer) {{
        for (int j = 0; j < {y}; ++j; @inner) for (int i = 0; i < {x}; ++i; @inner)
          out[1 + (g * ({y}) + j) * ({x}) + i] = 1000 * w + 100 * j + i;
      }}
    }}"""


def run(built, w, h):
    out = np.zeros(2 + 2 * w * h, np.int32)
    built(w, h, out)
    assert out.tolist() == [1, *[1000 * w + 100 * j + i for j in range(h) for i in range(w)] * 2, 0]


BOUNDS = {
    "attribute": ("@max_inner_dims(8, 4)", {}),
    "qualifier": ('@qualifier("inner sizes", 8, 4)', {}),
    "axes": ("", {"launch_bounds": [8, 4]}),
    "total": ("", {"launch_bounds": 32}),
    "attribute over property": ("@max_inner_dims(8, 4)", {"launch_bounds": 512}),
    "specialised": ("@max_inner_dims(8, 4)", {"specialize": True}),
}


@pytest.mark.parametrize("how", BOUNDS)
def test_a_bound_is_enforced_before_anything_runs(device, how):
    attribute, props = BOUNDS[how]
    built = device.buildKernelFromString(kernel(attribute), "k", props)
    run(built, 8, 4)
    run(built, 3, 2)
    for shape in [(9, 4), (8, 5), *[(16, 2)] * (how != "total")]:
        out = device.malloc(np.zeros(200, np.int32))
        with pytest.raises(okl.LaunchError, match=f"kernel 'k': the block of {shape[0]} x {shape[1]} x 1 exceeds"):
            built(*shape, out)
        assert not out.to_ndarray().any()


@pytest.mark.parametrize(
    ("x", "block", "bound"),
    [
        ("min(w, 64)", None, (64, 2, 1)),
        ("(w < 16 ? w : 16)", None, (16, 2, 1)),
        ("(w > 16 ? 16 : w) + 1", None, (17, 2, 1)),
        ("min(min(w, 64), h + 100) * 2", None, (128, 2, 1)),
        ("max(w, 64)", None, None),
        ("(w < 16 ? 16 : w)", None, None),
        ("min(w, 1024)", None, None),
        ("w + 8 - w", (8, 2, 1), None),
        ("sizeof(double) * (char) 259", (24, 2, 1), None),
    ],
)
def test_what_is_proved(x, block, bound):
    plan = okl.translate(kernel(x=x, y="2"), "CUDA").plans[1]
    assert (plan.block, plan.bound) == (block, bound)


def test_a_constant_block_wins_over_a_bound_that_it_fits():
    assert (
        "__launch_bounds__(12) void _occa_k_1" in okl.translate(kernel("@max_inner_dims(64)", "4", "3"), "CUDA").source
    )


@pytest.mark.parametrize(
    ("source", "props", "message"),
    [
        (kernel("@max_inner_dims(4, 2)", "4", "3"), {}, "block of 4 x 3 x 1 does not fit the bound of 4 x 2 x 1"),
        (kernel("", "4", "3"), {"launch_bounds": 8}, "does not fit the bound of 8 from the property"),
        (kernel("", "512", "3"), {}, "block of 1536 threads is above this backend's limit of 1024"),
        (kernel(), {"launch_bounds": 2048}, "bound of 2048 threads is above this backend's limit of 1024"),
        (kernel("@min_blocks(0)"), {}, "at least 1"),
        (kernel('@qualifier("inner size", 4)'), {}, "did you mean 'inner sizes'"),
        (kernel(), {"work_group_size": "maybe"}, "must be one of 'required', 'hint'"),
    ],
)
@pytest.mark.parametrize("mode", ["CUDA", "HIP"])
def test_an_impossible_qualifier_is_refused(source, props, message, mode):
    with pytest.raises(okl.TranslationError, match=message):
        okl.translate(source, mode, props)


def test_min_blocks_reaches_ptx():
    ptx = toolchains.compile_cuda(
        okl.translate(kernel("@min_blocks(3)", "32", "4"), "CUDA", {"min_blocks": 5}).source
    ).ptx
    assert re.findall(r"\.minnctapersm (\d+)", ptx) == ["5", "3"]


def test_min_blocks_on_hip_leaves_room_for_just_that_many_blocks(tmp_path):
    """A compute unit of gfx90a has four execution units, each with 512 registers for a lane."""
    text = (toolchains.ROOT / "examples/registers.okl").read_text().replace("TERMS 48", "TERMS 100")
    wanted = [(256, 4), (512, 2), (128, 12), (64, 16)]
    sources = [
        okl.translate(
            text.replace("mix", f"mix{blocks}"), "HIP", {"launch_bounds": threads, "min_blocks": blocks}
        ).source
        for threads, blocks in wanted
    ]
    registers = map(int, re.findall(r"\.vgpr_count: +(\d+)", toolchains.compile_hip("\n".join(sources), tmp_path)))
    assert [
        4 * (512 // count) // math.ceil(threads / 64) for count, (threads, _) in zip(registers, wanted, strict=True)
    ] == [4, 2, 12, 16]


def blocks(built):
    return [variant["block"] for variant in built.info[1]["variants"]]


def test_each_shape_gets_its_own_binary(device):
    built = device.buildKernelFromString(kernel(), "k", {"specialize": True})
    for shape in [(4, 2), (2, 4), (4, 2), (0, 3)]:
        run(built, *shape)
    assert blocks(built) == [[4, 2, 1], [2, 4, 1]]


def test_info_lists_the_binaries_that_were_built_for_a_forced_step():
    built = toolchains.device("OpenCL").buildKernelFromString(kernel(), "k", {"specialize": True, "coarsen": 2})
    run(built, 4, 2)
    listed = [(variant["symbol"], variant["block"]) for variant in built.info[1]["variants"]]
    assert listed == [("_occa_k_1_fixed", [4, 2, 1])]
    assert [each["symbol"] for each in built.info[1]["variants"][0]["alternatives"]] == ["_occa_k_1_fixed_tuned"]


def test_variants_are_keyed_on_what_is_folded_not_on_the_shape(device):
    built = device.buildKernelFromString(kernel(x="w / 2", y="1"), "k", {"specialize": True})
    for w in (8, 9, 8):
        out = np.zeros(9, np.int32)
        built(w, 1, out)
        assert out[1] == 1000 * w
    assert blocks(built) == [[4, 1, 1]] * 2


def test_a_variant_has_the_exact_qualifier_and_is_cached(empty_cache, monkeypatch):
    monkeypatch.setenv("OKL_SPECIALIZE", "1")
    device = toolchains.device("OpenCL")
    run(device.buildKernelFromString(kernel(), "k"), 5, 3)
    (variant,) = [
        text for path in empty_cache.glob("*/*/*/source.cl") if "_occa_k_1_fixed" in (text := path.read_text())
    ]
    assert "reqd_work_group_size(5,3,1)" in variant and "5000 + 100 * j" in variant
    monkeypatch.setattr(device._driver, "compile", lambda *_: pytest.fail("compiled again"))
    run(device.buildKernelFromString(kernel(), "k"), 5, 3)


def test_past_the_cap_the_generic_kernel_runs(serial):
    built = serial.buildKernelFromString(kernel(), "k", {"specialize": True})
    for w in range(1, MOST_SPECIALIZATIONS + 3):
        run(built, w, 1)
    assert len(blocks(built)) == MOST_SPECIALIZATIONS


def test_a_hint_builds_ahead_and_serves_only_its_shape(device, monkeypatch):
    built = device.buildKernelFromString(kernel("@max_inner_dims(16, 16)"), "k")
    built.inner_dim_hint(6, 2)
    (variant,) = built._specializations["_occa_k_1"].built
    assert (variant.entry.block, variant.entry.folded) == ([6, 2, 1], [[0, 6], [1, 2]])
    for shape in [(2, 6), (6, 2), (12, 1)]:
        run(built, *shape)
    assert variant.accepted == {(6, 2, 1)}
    with pytest.raises(okl.LaunchError, match="exceeds the bound"):
        built.inner_dim_hint(17)


def test_a_register_heavy_block_launches_only_with_its_qualifier(cuda):
    path, x = toolchains.ROOT / "examples/registers.okl", np.ones(48 * 1024)
    with pytest.raises(okl.LaunchError, match=r"1024 threads, but at \d+ registers each only \d+ fit"):
        cuda.buildKernel(path, "mix")(1, 1024, 2, x, x.copy())
    for props in ({"launch_bounds": 1024}, {"specialize": True}):
        y = np.zeros_like(x)
        cuda.buildKernel(path, "mix", props)(1, 1024, 2, x, y)
        assert (y == 1).all()


@pytest.mark.parametrize("name", ["matmul", "registers", "tensor"])
def test_explain_predicts_the_drivers_figures(cuda, name):
    import json

    path, props = toolchains.ROOT / f"examples/{name}.okl", "launch_bounds: 384"
    (nest,) = json.loads(toolchains.okl_command("explain", "--json", "-k", props, path).stdout)
    (built,) = cuda.buildKernel(path, nest["kernel"], props).info
    assert [built[key] for key in ("registers", "occupancy")] == [
        nest["resources"][key] for key in ("registers", "occupancy")
    ]
