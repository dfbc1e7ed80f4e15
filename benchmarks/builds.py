"""Cold builds for CUDA, beside those with `optimize: false` and what OCCA needs. On a GPU, the tuning that follows."""

import statistics
import sys
import tempfile
import time
from functools import cache, partial
from pathlib import Path

import okl_py as okl
from benchmarks import hot_kernels, occa, workers
from benchmarks.harness import Table, shell
from benchmarks.listing import chosen_entries, request
from okl_py.config.options import Options
from okl_py.diagnostics import Source
from okl_py.runtime.drivers.cuda_hip import nvrtc, occupancy
from okl_py.translation.one_kernel import translate_kernel

ARCH_WITH_NO_GPU = "sm_90"


def _translate_and_compile(path, name, props):
    """What `buildKernel` does on a GPU, where it leaves the search for later."""
    options = Options.parse({"arch": ARCH_WITH_NO_GPU, "autotune": True} | props, "CUDA")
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


def _timed(ours, theirs, requests, jobs):
    """For each request: our seconds by default and unoptimised, and OCCA's if there is one. The three take turns."""
    with workers.pool(jobs) as pool:
        rows = [
            (
                pool.submit(ours, path, name, props),
                pool.submit(ours, path, name, props | {"optimize": False}),
                theirs and pool.submit(theirs, path, props),
            )
            for path, name, props in requests
        ]
    return [[job and job.result() for job in row] for row in rows]


def _beside_unoptimised(rows):
    default, plain = (statistics.median(row[column] for row in rows) for column in (0, 1))
    ratios = [default / plain for default, plain, _ in rows]
    return default * 1e3, plain * 1e3, default / plain, statistics.median(ratios), max(ratios)


def _beside_occa(rows):
    if not (rows := [(new, sum(old), old[0]) for new, _, old in rows if old]):
        return (None,) * 5
    slower = sum(new > old for new, old, _ in rows)
    new, old, device = (statistics.median(column) for column in zip(*rows, strict=True))
    return new * 1e3, old * 1e3, device * 1e3, new / old, f"{slower} of {len(rows)}"


def _has_gpu():
    try:
        return bool(okl.Device("CUDA"))
    except okl.DeviceError:
        return False


def run(options):
    if has_gpu := _has_gpu():
        ours, arch, how = partial(workers.build_seconds, "CUDA"), occa.gpu_arch(), "all of buildKernel"
    else:
        ours, arch, how = seconds_with_no_gpu, ARCH_WITH_NO_GPU, "translation and NVRTC, as there is no GPU"
    theirs = options.occa and partial(occa_seconds, options.occa, arch)
    chosen = chosen_entries(options) if options.libparanumal else []
    with workers.empty_cache():
        adds = [(workers.ADD, "addVectors", {"defines": {"RUN": run}}) for run in range(7)]
        timed = {"vector add": _timed(ours, theirs, adds, jobs=1)}
        if requests := [request(entry, {}) for entry in chosen]:
            timed["the median production kernel"] = _timed(ours, theirs, requests, options.jobs)

    def table(title, columns, cells):
        found = Table(title, ["build", *columns])
        for name, rows in timed.items():
            found.add(name, *cells(rows))
        return found

    columns = ["by default", "optimize: false", "ratio", "median of the ratios", "largest"]
    yield table(f"Cold builds for {arch}, in milliseconds. They are {how}", columns, _beside_unoptimised)
    if theirs:
        columns = ["okl_py", "OCCA", "without its launcher", "time to OCCA's", "slower than OCCA's"]
        yield table("The same beside OCCA's, which are its translator, nvcc and g++", columns, _beside_occa)
    if has_gpu and (count := min(options.hot, len(chosen))) > 0:
        sample = [chosen[(2 * at + 1) * len(chosen) // (2 * count)] for at in range(count)]
        yield hot_kernels.table("CUDA", sample, {})
