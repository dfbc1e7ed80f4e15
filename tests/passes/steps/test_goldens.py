"""What each step prints, alone. To regenerate: python -m tests.passes.steps.test_goldens"""

import inspect
import re
from pathlib import Path

import pytest

import okl_py as okl
from okl_py.backends.dialects.registry import dialect_for
from okl_py.config.options import Options
from okl_py.diagnostics import Source
from okl_py.loadable import Specialization
from okl_py.passes.search.recipe import STEPS
from okl_py.passes.steps.step import Step
from okl_py.translation.one_kernel import translate_kernel
from tests.support import toolchains
from tests.support.stages import all_steps_off

FOLDER = Path(__file__).parents[2] / "goldens/steps"
GPUS = ("CUDA", "HIP", "OpenCL")
ALL_OFF = all_steps_off() | {"vectorize": 1, "interchange": False}
GOLDENS = {
    # step: (source, properties, the modes on which it applies)
    "block_shape": ("smooth", {"block_shape": [128, 2]}, GPUS),
    "iterations": ("smooth", {"iterations": [1, 4]}, GPUS),
    "stage": ("product", {"iterations": [4, 4], "stage": True}, GPUS),
    "coarsen": ("operator", {"coarsen": 2}, GPUS),
    "pack": ("operator", {"pack": 3}, GPUS),
    "tensor_cores": ("operator", {"tensor_cores": True, "pack": 8}, ("CUDA",)),
    "prefetch": ("operator", {"prefetch": True}, ("CUDA",)),
    "post_updates": ("operator", {"post_updates": True}, ("CUDA",)),
    "unroll_trips": ("operator", {"unroll_trips": 16}, GPUS),
    "min_blocks": ("operator", {"min_blocks": 4, "pack": 3}, ("CUDA", "HIP")),
    "positions": ("norms", {"positions": 4}, GPUS),
    "bins": ("histogram", {"bins": True}, GPUS),
    "unroll": ("columns", {}, ("CUDA", "OpenCL")),
    "pad": ("columns", {"pad": 1}, GPUS),
    "vectorize": ("scale", {"vectorize": 4}, GPUS),
    "reduce": ("dot", {}, GPUS),
    "reduce_rows": ("normalised_rows", {"fast_math": True}, GPUS),
    "interchange": ("strided", {"interchange": True}, ("Serial",)),
    "simd": ("operator", {"simd": 256, "arch": "avx2", "pack": 4}, ("Serial",)),
    "whole_rows": ("smooth", {}, ("Serial",)),
    "specialize": ("rows", {}, GPUS),
}
CASES = [(step, mode) for step, (_, _, modes) in GOLDENS.items() for mode in modes]


def path_of(step, mode):
    return FOLDER / f"{step}.{dialect_for(mode).extension}"


def output(step, mode):
    name, properties, _ = GOLDENS[step]
    text, properties = (FOLDER / f"{name}.okl").read_text(), ALL_OFF | properties
    if step == "specialize":  # Only the runtime asks for this one.
        wanted, options = Specialization("_occa_reverse_0", (48, 1, 1), None), Options.parse(properties, mode)
        loadable, _ = translate_kernel(Source("rows.okl", text), "reverse", mode, options, wanted)
        return re.sub(r"#line .*\n", "", loadable.source)
    translation = okl.translate(text, mode, properties, filename=f"{name}.okl")
    assert any(each["step"] == step and each["applied"] for each in translation.info[0]["optimizations"])
    return translation.source


@pytest.mark.parametrize(("step", "mode"), CASES)
def test_the_output_is_the_golden(step, mode):
    assert output(step, mode) == path_of(step, mode).read_text()


@pytest.mark.parametrize("step", [step for step, mode in CASES if mode == "CUDA"])
def test_nvrtc_compiles_the_golden(step):
    assert ".entry _occa_" in toolchains.compile_cuda(path_of(step, "CUDA").read_text()).ptx


def test_hipcc_compiles_the_goldens(tmp_path):
    """They go into one file, each under names of its own, since hipcc is slow to start."""
    steps = [step for step, mode in CASES if mode == "HIP"]
    texts = [path_of(step, "HIP").read_text().replace("_occa_", f"_occa_{step}_") for step in steps]
    parts = [f"namespace {step} {{\n{text}}}" for step, text in zip(steps, texts, strict=True)]
    notes = toolchains.compile_hip("\n".join(["#include <hip/hip_runtime.h>", *parts]), tmp_path)
    assert all(f"_occa_{step}_" in notes for step in steps)


def steps_below(kind):
    for each in kind.__subclasses__():
        if "name" in vars(each) and each.__module__.startswith("okl_py."):
            yield each
        yield from steps_below(each)


def test_every_step_has_a_golden_and_shows_its_rewrite():
    steps = set(steps_below(Step))
    assert set(STEPS) < steps and {step.name for step in steps} <= GOLDENS.keys()
    for step in steps:
        text = inspect.getmodule(step).__doc__
        assert re.search(r"\n\n    \S.*\n\nbecomes.*\n\n    \S", text, re.DOTALL) and "legal" in text, step.name


if __name__ == "__main__":
    for case in CASES:
        path_of(*case).write_text(output(*case))
