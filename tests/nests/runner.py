"""Runs seeds in worker processes, so that a crash or a hang costs only its own seed."""

import json
import signal
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

from tests.nests import oracle
from tests.nests.generator import generate
from tests.support import toolchains

MODES = ["Serial", "OpenMP", "Check", "Oclgrind", "OpenCL", "OpenCL-GPU", "CUDA", "HIP-on-NVRTC", "HIP"]
_BATCH = 50
# Oclgrind exits with 0 whatever it finds, and by default falls silent after 1,000 findings.
_OCLGRIND = ["--data-races", "--max-errors", 2**31 - 1, "--num-threads", 1]


class Failure(NamedTuple):
    seed: int
    mode: str
    cause: str


def failures(seeds, modes, without=(), properties=None, jobs=1):
    """Yield the failures of each batch of seeds, as it ends."""
    size = min(_BATCH, -(-len(seeds) // jobs))
    batches = [list(seeds[at : at + size]) for at in range(0, len(seeds), size)]
    pool = ThreadPoolExecutor(jobs)
    try:
        for found in pool.map(lambda batch: _batch(batch, modes, list(without), properties), batches):
            yield from found
    finally:
        pool.shutdown(cancel_futures=True)


def _batch(seeds, modes, without, properties):
    with tempfile.TemporaryDirectory(prefix="okl-nests-") as folder:
        library = f"{folder}/oracles.so"
        oracle.compile_all([generate(seed, without) for seed in seeds], library)
        job = {"without": without, "properties": properties, "library": library}
        found = []
        for mode in modes:
            causes = []
            while len(causes) < len(seeds):
                causes += _work(Path(folder), mode, seeds[len(causes) :], job)
            found += [Failure(seed, mode, cause) for seed, cause in zip(seeds, causes, strict=True) if cause]
        return sorted(found)


def _work(folder, mode, seeds, job):
    """A cause, or an empty text, for each seed up to the one that ended the worker."""
    report, log = folder / "report", folder / "log"
    report.unlink(missing_ok=True)
    log.write_text("")
    job = json.dumps({**job, "mode": mode, "seeds": seeds, "report": str(report), "log": str(log)})
    prefix = [toolchains.program("oclgrind"), *_OCLGRIND, "--log", log] if mode == "Oclgrind" else []
    caches = {"OKL_CACHE_DIR": str(folder / "okl"), "POCL_CACHE_DIR": str(folder / "pocl"), "PYOPENCL_NO_CACHE": "1"}
    command = *prefix, sys.executable, "-m", "tests.nests.worker", job
    process = toolchains.run(*command, check=False, env=caches, timeout=None)
    if not report.exists():
        raise RuntimeError(f"cannot run on {mode}:\n{process.stderr}")
    causes = [json.loads(line) for line in report.read_text().splitlines()]
    if len(causes) < len(seeds) and (process.returncode or not causes):
        hung = process.returncode == -signal.SIGALRM
        causes.append("hang" if hung else f"crash: status {process.returncode}\n{process.stderr[-1000:]}")
    return causes
