"""Runs seeds on one mode. As a process, it takes a job as JSON and writes a line for each seed that it finishes."""

import json
import signal
import sys
import traceback
import warnings

import numpy as np

import okl_py as okl
from okl_py import pipeline
from okl_py.translation.inspection import verify_stage
from tests.nests import oracle
from tests.nests.generator import generate
from tests.support import toolchains

SECONDS_FOR_A_SEED = 180  # On CUDA, the search may spend a minute in the compiler for one of the largest nests.
_FLAGS = {
    "Serial": "-O0",
    "Check": "-O0",
    "OpenMP": "-O1",  # The least at which g++ acts on `omp simd`.
    # Its optimiser moves loads out from under their guards, and those show as races. Its `fmaf` is exact, if slow.
    "Oclgrind": "-cl-opt-disable -DOKL_NO_FMA=0",
}


def fault(device, program, library, properties=None):
    """What goes wrong with a program on a device, or nothing. `library` holds its oracle."""
    flags = _FLAGS.get("Oclgrind" if "Oclgrind" in device.name else device.mode)
    properties = ({"compiler_flags": flags} if flags else {}) | program.properties | (properties or {})
    arguments = program.arguments()
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("error", okl.OklWarning)
            # A kernel may be free of races only since a run-time bound is 1, which the compiler cannot know.
            warnings.filterwarnings("ignore", ".*iterations of an @(outer|inner) loop may", okl.OklWarning)
            device.buildKernelFromString(program.okl(), program.name, properties, filename="nest.okl")(*arguments)
    except (okl.OklError, okl.OklWarning) as error:
        return f"{type(error).__name__}: {error}"
    except Exception:
        return f"crash: {traceback.format_exc(-2)}"
    results = _expected(program, library, properties)
    for name, actual, expected in zip(program.parameter_names, arguments, results, strict=True):
        if (wrong := np.flatnonzero(_bits(actual) != _bits(expected))).size:
            at = wrong[0]
            return (
                f"wrong answer: {name}[{at}] is {actual[at]}, not {expected[at]}; {wrong.size} of {actual.size} differ"
            )
    return ""


def _expected(program, library, properties):
    """Plain C's results. Sums that are reassociated have another order, and the unoptimised Serial build gives that."""
    fuses = properties.get("fp_contract", True)
    if not (fuses and properties.get("reassociate") and "elements" in program.features):
        return oracle.results(program, library, fuses)
    arguments, plain = program.arguments(), {"optimize": False, "reassociate": True, "compiler_flags": "-O0"}
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", okl.OklWarning)
        okl.Device("Serial").buildKernelFromString(program.okl(), program.name, plain)(*arguments)
    return arguments


def _bits(value):
    return value.view(f"u{value.itemsize}") if isinstance(value, np.ndarray) else value


def main(mode, seeds, without, properties, library, report, log):
    pipeline.OBSERVERS.append(verify_stage)
    device = okl.Device("OpenCL") if mode == "Oclgrind" else toolchains.device(mode)
    assert (mode == "Oclgrind") == ("Oclgrind" in device.name), device.name
    with open(report, "w", buffering=1) as lines, open(log, errors="replace") as complaints:
        for seed in seeds:
            signal.alarm(SECONDS_FOR_A_SEED)  # With no handler this ends the process, even inside a kernel.
            found = fault(device, generate(seed, without), library, properties)
            if complaint := complaints.read().strip():
                first = "\n".join(complaint.splitlines()[:14])
                found = f"{found}\nOclgrind: {first}".strip()
            print(json.dumps(found), file=lines)
            if found and not found.startswith(("TranslationError", "RaceError", "OklWarning")):
                # A stray access may have spoilt the heap or a GPU's context. The runner starts a new worker.
                return


if __name__ == "__main__":
    main(**json.loads(sys.argv[1]))
