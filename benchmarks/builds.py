"""Cold builds for CUDA, of vector add and of a listing's kernels, beside a lower bound on what OCCA needs."""

import statistics
import tempfile
import time
from functools import cache, partial
from pathlib import Path

import okl_py as okl
from benchmarks import occa, workers
from benchmarks.harness import Table, shell
from benchmarks.listing import chosen_entries
from okl_py.diagnostics import Source
from okl_py.options import Options
from okl_py.runtime.drivers import nvrtc, occupancy
from okl_py.translation.one_kernel import translate_kernel

ARCH_WITH_NO_GPU = "sm_90"


def _translate_and_compile(path, name, props):
    options = Options.parse(props | {"arch": ARCH_WITH_NO_GPU}, "CUDA")
    usage = partial(occupancy.usage, nvrtc.knowing(ARCH_WITH_NO_GPU), arch=ARCH_WITH_NO_GPU)
    loadable, _ = translate_kernel(Source(str(path), path.read_text()), name, "CUDA", options, usage=usage)
    nvrtc.compile(loadable.source, ARCH_WITH_NO_GPU, ["-lineinfo"])


@cache
def _load_compilers():
    _translate_and_compile(workers.ADD, "addVectors", {})


def seconds_with_no_gpu(path, name, props):
    _load_compilers()
    start = time.perf_counter()
    _translate_and_compile(path, name, props)
    return time.perf_counter() - start


def occa_seconds(program, arch, path, props):
    """OCCA compiles the whole file. It also builds a launcher with the host's compiler, which is not counted."""
    with tempfile.TemporaryDirectory() as folder:
        if program:
            command = occa.translate_command(program, "cuda", path, props, folder)
            start = time.perf_counter()
            source = shell(*command)
        else:
            source = okl.translate_file(path, "CUDA", props | {"optimize": False}).source
            start = time.perf_counter()
        Path(folder, "k.cu").write_text(source)
        shell("nvcc", "-cubin", "-O3", f"-arch={arch}", "k.cu", "-o", "k.cubin", cwd=folder)
        return time.perf_counter() - start


def _medians(ours, theirs, requests, jobs):
    with workers.pool(jobs) as pool:
        pairs = [(pool.submit(ours, *request), pool.submit(theirs, request[0], request[2])) for request in requests]
    new, old = ([job.result() for job in side] for side in zip(*pairs, strict=True))
    slower = sum(a > b for a, b in zip(new, old, strict=True))
    new, old = statistics.median(new), statistics.median(old)
    return new * 1e3, old * 1e3, new / old, f"{slower} of {len(pairs)}"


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
    bound = "its translator and nvcc, with no launcher" if options.occa else "nvcc alone, on our unoptimised output"
    table = Table(
        f"Cold builds for {arch}, in milliseconds. Ours is {how}. OCCA's is a lower bound: {bound}",
        ["build", "okl_py", "OCCA, at least", "time to OCCA's", "builds slower than that"],
    )
    with workers.empty_cache():
        adds = [(workers.ADD, "addVectors", {"defines": {"RUN": run}}) for run in range(7)]
        table.add("vector add", *_medians(ours, theirs, adds, jobs=1))
        if options.listing and options.libparanumal:
            requests = [(entry["path"], entry["name"], entry["props"]) for entry in chosen_entries(options)]
            table.add("the median production kernel", *_medians(ours, theirs, requests, options.jobs))
    return [table]
