"""The generated text, and what real compilers make of it. To regenerate: python -m tests.backends.test_goldens"""

import re
from pathlib import Path

import numpy as np
import pytest

import okl_py as okl
from okl_py.backends.dialects.registry import dialect_for
from tests.support import toolchains

FOLDER = Path(__file__).parents[1] / "goldens"
MODES = ["CUDA", "HIP", "OpenCL", "SYCL", "OpenMP", "Serial"]
INPUTS = {
    "qualifiers": ("qualifiers", {}),
    "hint": ("qualifiers", {"work_group_size": "hint"}),
    "features": ("features", {}),
}
THREADS = {"constant": 64, "resident": 128, "declared": 96, "proved": 48, "unknown": None, "empty": None}


def outputs(name, mode):
    file, props = INPUTS[name]
    props = props | {"long_long": False}  # The default depends on the system.
    translation = okl.translate((FOLDER / f"{file}.okl").read_text(), mode, props, filename=f"{file}.okl")
    texts = {f"{name}.{dialect_for(mode).extension}": translation.source}
    if name == "features":
        texts |= {
            "features_launcher.cpp": translation.launcher("c++"),
            "features_launcher.py.txt": translation.launcher("python"),
        }
    return {FOLDER / mode.lower() / filename: text for filename, text in texts.items()}


GOLDENS = [(name, mode) for name in INPUTS for mode in MODES if name == "features" or mode in MODES[:4]]


@pytest.mark.parametrize(("name", "mode"), GOLDENS)
def test_the_output_is_the_golden(name, mode):
    for path, text in outputs(name, mode).items():
        assert text == path.read_text(), path


@pytest.mark.parametrize("name", INPUTS)
def test_nvrtc_reads_the_bounds(name):
    ptx = toolchains.compile_cuda((FOLDER / f"cuda/{name}.cu").read_text()).ptx
    heads = dict(re.findall(r"\.entry _occa_(\w+)\(([^{]*)", ptx))
    found = {
        symbol: int(match[1]) if (match := re.search(r"\.maxntid (\d+)", head)) else None
        for symbol, head in heads.items()
    }
    features = {"features_0": 64, "features_0_vector": 64, "features_1": 34}
    assert found == (
        features if name == "features" else {f"{kernel}_0": threads for kernel, threads in THREADS.items()}
    )
    assert name == "features" or ".minnctapersm 8" in heads["resident_0"]


@pytest.mark.parametrize("name", INPUTS)
def test_hipcc_reads_the_bounds(name, tmp_path):
    notes = toolchains.compile_hip((FOLDER / f"hip/{name}.hip").read_text(), tmp_path)
    sizes = [int(size) for size in re.findall(r"\.max_flat_workgroup_size: +(\d+)", notes)]
    assert sizes == ([64, 64, 34] if name == "features" else [threads or 1024 for threads in THREADS.values()])


@pytest.mark.parametrize("name", ["qualifiers", "hint"])
def test_opencl_reads_the_sizes_and_runs(name):
    driver = toolchains.device("OpenCL")._driver
    cl, queue = driver.cl, driver.current_stream()
    program = cl.Program(driver.context, (FOLDER / f"opencl/{name}.cl").read_text()).build(
        ["-cl-std=CL1.2"], cache_dir=False
    )
    blocks = {
        "constant": (16, 4, 1),
        "resident": (64, 2, 1),
        "declared": (5, 3, 1),
        "proved": (5, 2, 1),
        "unknown": (5, 1, 1),
    }
    for kernel_name, block in blocks.items():
        kernel = cl.Kernel(program, f"_occa_{kernel_name}_0")
        required = kernel.get_work_group_info(cl.kernel_work_group_info.COMPILE_WORK_GROUP_SIZE, driver.device)
        assert tuple(required) == (block if name == "qualifiers" and block[0] != 5 else (0, 0, 0))
        out = cl.array.zeros(queue, np.prod(block), np.int32)
        kernel(queue, block, block, np.int32(5), out.data)
        np.testing.assert_array_equal(out.get(), 1 + np.arange(out.size))


def test_the_features_kernel_is_right(device):
    x, y, total = np.random.default_rng(0).random(100, np.float32), np.zeros(100, np.float32), np.zeros(1)
    device.buildKernel(FOLDER / "features.okl", "features")(100, (2, 1), x, y, total)
    local = (2 * x[:68] + 1).reshape(2, 34)
    smooth = [np.convolve(row, [0.25, 0.5, 0.25], "valid") for row in (*local, x[:34])]
    np.testing.assert_allclose(total, (local[:, :32] * (smooth[:2] - smooth[2])).sum(), rtol=1e-5)


if __name__ == "__main__":
    for golden in GOLDENS:
        for path, text in outputs(*golden).items():
            path.parent.mkdir(exist_ok=True)
            path.write_text(text)
