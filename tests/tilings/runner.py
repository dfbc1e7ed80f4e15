"""Runs seeds beside plain C. For many: python -m tests.tilings.runner MODE FIRST COUNT

MODE is a device of the tests, or `warps` for the CUDA output on the CPU. Put `oclgrind --data-races` or
`compute-sanitizer` before the command to have them watch.
"""

import copy
import sys
import tempfile
import warnings
from pathlib import Path

import okl_py as okl
from tests.support import plain_c, toolchains, warps
from tests.tilings.generator import generate


def faults(seeds, mode, folder):
    """What went wrong, by seed, and the seeds for which a forced step was declined, with the reason."""
    cases = {seed: generate(seed) for seed in seeds}
    oracle = plain_c.library("".join(case.source(as_plain_c=True) for case in cases.values()), folder)
    wrong, declined = {}, {}
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", ".*iterations of an @(outer|inner) loop may", okl.OklWarning)
        for (seed, case), (info, call) in zip(cases.items(), _built(cases.values(), mode, folder), strict=True):
            remarks = [each for each in info[0]["optimizations"] if case.properties.get(each["step"])]
            if reasons := [each["reason"] for each in remarks if not each["applied"]]:
                declined[seed] = reasons[0]
            for at, actual in enumerate(case.launches()):
                expected = copy.deepcopy(actual)
                plain_c.call(oracle[case.name], *expected)
                call(*actual)
                if any(a.tobytes() != b.tobytes() for a, b in zip(actual[4:], expected[4:], strict=True)):
                    wrong[seed] = f"launch {at}, with the sizes {actual[:4]}"
    return wrong, declined


def _built(cases, mode, folder):
    """The `info` of each case's kernel, and a function that calls it."""
    if mode == "warps":
        translations = [okl.translate(case.source(), "CUDA", case.properties) for case in cases]
        program = warps.Program(translations, folder)
        for case, translation in zip(cases, translations, strict=True):
            yield translation.info, lambda *arguments, name=case.name: program.call(name, *arguments)
        return
    device = okl.Device("OpenCL") if mode == "Oclgrind" else toolchains.device(mode)
    flags = {"compiler_flags": "-cl-opt-disable"} if mode == "Oclgrind" else {}  # Hoisted loads would show as races.
    for case in cases:
        kernel = device.buildKernelFromString(case.source(), case.name, case.properties | flags)
        yield kernel.info, kernel


if __name__ == "__main__":
    first, count = map(int, sys.argv[2:])
    with tempfile.TemporaryDirectory() as scratch:
        found, reasons = faults(range(first, first + count), sys.argv[1], Path(scratch))
    print(*(f"seed {seed}: {text}" for seed, text in (reasons | found).items()), sep="\n")
    print(f"{len(found)} of {count} seeds failed, and a step was declined for {len(reasons)}")
    sys.exit(bool(found))
