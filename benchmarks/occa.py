"""Kernels as OCCA translates them, built and launched beside ours."""

import tempfile
from pathlib import Path

import numpy as np

from benchmarks.harness import shell


def translate_command(occa, mode, path, props, folder):
    """OCCA 2.0's command aborts on -k, so the defines and includes go into a file in `folder`."""
    lines = [f"#define {name} {value}" for name, value in props.get("defines", {}).items()]
    lines += [f'#include "{include}"' for include in props.get("includes", [])]
    wrapper = Path(tempfile.mkdtemp(dir=folder), "k.okl")
    wrapper.write_text("\n".join([*lines, path.read_text()]))
    searched = [flag for place in props.get("okl", {}).get("include_paths", []) for flag in ("-I", place)]
    return [occa, "translate", "-m", mode, *searched, wrapper]


def on_gpu(occa, path, name, props, baseline, arguments):
    """OCCA's CUDA output, compiled by nvcc as OCCA does. `baseline`, built with optimize off, has the same grid."""
    import cupy

    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "k.cu").write_text(shell(*translate_command(occa, "cuda", path, props, folder)))
        arch = f"-arch=sm_{cupy.cuda.Device().compute_capability}"
        shell("nvcc", "-O3", arch, "-cubin", "k.cu", "-o", "k.cubin", cwd=folder)
        kernel = cupy.RawModule(path=f"{folder}/k.cubin").get_function(f"_occa_{name}_0")
    types = baseline.dtypes.values()
    values = tuple(a if isinstance(a, cupy.ndarray) else t.type(a) for a, t in zip(arguments, types, strict=True))
    ((_, grid, block, _),) = baseline._host_code.launches(*(0 if isinstance(a, cupy.ndarray) else a for a in arguments))
    return lambda: kernel(grid, block, values)


def on_cpu(occa, path, name, props, device, arguments):
    """OCCA's OpenMP output as a native kernel, which gives it the same compiler and flags as ours."""
    with tempfile.TemporaryDirectory() as folder:
        source = shell(*translate_command(occa, "openmp", path, props, folder))
    native = {"okl/enabled": False, "headers": ["#include <cmath>", "#include <algorithm>", "using namespace std;"]}
    kernel = device.buildKernelFromString(source, name, native)
    values = [device.wrap_memory(a) if isinstance(a, np.ndarray) else a for a in arguments]
    return lambda: kernel(*values)
