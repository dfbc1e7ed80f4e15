"""Kernels as OCCA translates them, built and launched beside ours."""

import re
import tempfile
from pathlib import Path

import numpy as np

from benchmarks.harness import launches, shell

_DEVICE_KERNEL = re.compile(r'^extern "C" __global__ [^{]*?\b_occa_(\w+)_\d+\(.*?^}$', re.MULTILINE | re.DOTALL)
_VECTOR_TYPE = re.compile(r"\b(float|double)[234]\b")


def translate_command(occa, mode, path, props, folder):
    """OCCA 2.0's command aborts on -k, so the defines and includes go into a file in `folder`."""
    lines = [f"#define {name} {value}" for name, value in props.get("defines", {}).items()]
    lines += [f'#include "{include}"' for include in props.get("includes", [])]
    wrapper = Path(tempfile.mkdtemp(dir=folder), "k.okl")
    wrapper.write_text("\n".join([*lines, path.read_text()]))
    searched = [flag for place in props.get("okl", {}).get("include_paths", []) for flag in ("-I", place)]
    return [occa, "translate", "-m", mode, *searched, wrapper]


def gpu_arch():
    import cupy

    return f"sm_{cupy.cuda.Device().compute_capability}"


def cuda_source(occa, path, name, props):
    """OCCA's CUDA output, without the file's other kernels, some of which need more shared memory than nvcc allows."""
    with tempfile.TemporaryDirectory() as folder:
        source = shell(*translate_command(occa, "cuda", path, props, folder))
    return _DEVICE_KERNEL.sub(lambda kernel: kernel[0] if kernel[1] == name else "", source)


def compile_for_gpu(occa, path, name, props, arch, folder):
    """The path of a new cubin under `folder`, which nvcc has compiled as it does for OCCA. This needs no GPU."""
    own = Path(tempfile.mkdtemp(dir=folder))
    (own / "k.cu").write_text(cuda_source(occa, path, name, props))
    shell("nvcc", "-O3", f"-arch={arch}", "-cubin", "k.cu", "-o", "k.cubin", cwd=own)
    return own / "k.cubin"


class GpuKernel:
    """OCCA's device kernels, one for each nest. Each takes all the kernel's arguments, which are CuPy's or numbers.

    `unoptimised` is our build with `optimize: false`, whose host code asks for the launches that OCCA's would make.
    """

    def __init__(self, cubin, unoptimised):
        import cupy

        module, self._unoptimised = cupy.RawModule(path=str(cubin)), unoptimised
        self._functions = {
            nest["symbol"]: module.get_function(f"_occa_{unoptimised.name}_{number}")
            for number, nest in enumerate(unoptimised.info)
        }

    def bound(self, *arguments):
        """A function that makes the launches of one call, with all that it needs worked out beforehand."""
        types = self._unoptimised.dtypes.values()
        values = tuple(t.type(a) if np.isscalar(a) else a for a, t in zip(arguments, types, strict=True))
        planned = [(self._functions[symbol], *shape) for symbol, *shape in launches(self._unoptimised, arguments)]

        def launch():
            for function, grid, block in planned:
                function(grid, block, values)

        return launch

    def __call__(self, *arguments):
        self.bound(*arguments)()


def on_gpu(occa, path, name, props, baseline, arguments):
    """A function that launches OCCA's CUDA output. `baseline` is our build with `optimize: false`."""
    with tempfile.TemporaryDirectory() as folder:
        return GpuKernel(compile_for_gpu(occa, path, name, props, gpu_arch(), folder), baseline).bound(*arguments)


def cpu_kernel(occa, path, name, props, device):
    """OCCA's output for a CPU mode as a native kernel, which gives it the same compiler and flags as ours."""
    with tempfile.TemporaryDirectory() as folder:
        source = shell(*translate_command(occa, device.mode.lower(), path, props, folder))
    headers = ["#include <cmath>", "#include <algorithm>", "using namespace std;"]
    native = {"okl/enabled": False, "headers": headers}
    if _VECTOR_TYPE.search(source):
        headers += ["#include <occa/types/tuples.hpp>", "using namespace occa;"]
        native["okl/include_paths"] = [str(occa.parent.parent / "include")]
    return device.buildKernelFromString(source, name, native)


def on_cpu(occa, path, name, props, device, arguments):
    """A function that launches OCCA's output for a CPU mode."""
    kernel = cpu_kernel(occa, path, name, props, device)
    values = [device.wrap_memory(a) if isinstance(a, np.ndarray) else a for a in arguments]
    return lambda: kernel(*values)
