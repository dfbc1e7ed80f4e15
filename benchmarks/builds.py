"""Cold builds for CUDA, of vector add and of a listing's kernels, beside what OCCA needs."""

import statistics
import sys
import tempfile
import time
from functools import cache, partial
from pathlib import Path

import okl_py as okl
from benchmarks import occa, workers
from benchmarks.harness import Table, shell
from benchmarks.listing import chosen_entries
from okl_py.config.options import Options
from okl_py.diagnostics import Source
from okl_py.runtime.drivers.cuda_hip import nvrtc, occupancy
from okl_py.translation.one_kernel import translate_kernel

ARCH_WITH_NO_GPU = "sm_90"


def _translate_and_compile(path, name, props):
    options = Options.parse(props | {"arch": ARCH_WITH_NO_GPU}, "CUDA")
    usage = partial(occupancy.usage, nvrtc.for_architecture(ARCH_WITH_NO_GPU), arch=ARCH_WITH_NO_GPU)
    loadable, _ = translate_kernel(Source(str(path), path.read_text()), name, "CUDA", options, usage=usage)
    nvrtc.compile(loadable.source, ARCH_WITH_NO_GPU, ["-lineinfo", nvrtc.NO_FUSING])


@cache
def _load_compilers():
    _translate_and_compile(workers.ADD, "addVectors", {})


def seconds_with_no_gpu(path, name, props):
    _load_compilers()
    start = time.perf_counter()
    _translate_and_compile(path, name, props)
    return time.perf_counter() - start


def occa_seconds(program, arch, path, props):
    """For the whole file's device code, and for its launchers. None if a compiler refuses OCCA's output."""
    headers = program.resolve().parent.parent / "include"
    with tempfile.TemporaryDirectory() as folder:
        *command, file = occa.translate_command(program, "cuda", path, props, folder)
        try:
            start = time.perf_counter()
            Path(folder, "k.cu").write_text(shell(*command, file))
            shell("nvcc", "-cubin", "-O3", f"-arch={arch}", "k.cu", "-o", "k.cubin", cwd=folder)
            device = time.perf_counter() - start
            Path(folder, "launcher.cpp").write_text(shell(*command, "--launcher", file))
            start = time.perf_counter()
            shell("g++", "-std=c++17", "-O3", "-fPIC", "-shared", f"-I{headers}", "launcher.cpp", cwd=folder)
        except SystemExit as failure:
            print(f"{path} is left out, since OCCA's {failure}", file=sys.stderr)
            return None
        return device, time.perf_counter() - start


def _medians(ours, theirs, requests, jobs):
    with workers.pool(jobs) as pool:
        pairs = [(pool.submit(ours, *request), pool.submit(theirs, request[0], request[2])) for request in requests]
    rows = [(new.result(), sum(old.result()), old.result()[0]) for new, old in pairs if old.result()]
    slower = sum(new > old for new, old, _ in rows)
    new, old, device = (statistics.median(column) for column in zip(*rows, strict=True))
    return new * 1e3, old * 1e3, device * 1e3, new / old, f"{slower} of {len(rows)}"


def run(options):
    try:
        okl.Device("CUDA")
    except okl.DeviceError:
        ours, arch, how = seconds_with_no_gpu, ARCH_WITH_NO_GPU, "translation and NVRTC, as there is no GPU"
    else:
        import cupy

        ours, arch = partial(workers.build_seconds, "CUDA"), f"sm_{cupy.cuda.Device().compute_capability}"
        how = "all of buildKernel"
    theirs = partial(occa_seconds, options.occa, arch)
    table = Table(
        f"Cold builds for {arch}, in milliseconds. Ours is {how}. OCCA's is its translator, nvcc and g++",
        ["build", "okl_py", "OCCA", "without its launcher", "time to OCCA's", "slower than OCCA's"],
    )
    with workers.empty_cache():
        adds = [(workers.ADD, "addVectors", {"defines": {"RUN": run}}) for run in range(7)]
        table.add("vector add", *_medians(ours, theirs, adds, jobs=1))
        if options.libparanumal:
            requests = [(entry["path"], entry["name"], entry["props"]) for entry in chosen_entries(options)]
            table.add("the median production kernel", *_medians(ours, theirs, requests, options.jobs))
    return [table]
