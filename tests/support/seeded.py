"""Runs seeded random kernels with a step forced, and compares what they leave in memory with two oracles.

With whole numbers for data, every order of a sum gives the same result, so plain C is the oracle. With inexact data the
oracle is the unoptimised Serial build, whose bits every variant must have.
"""

import argparse
import random
import sys
import tempfile
import warnings
from pathlib import Path
from typing import NamedTuple

import numpy as np

import okl_py as okl
from okl_py import pipeline
from okl_py.translation.inspection import verify_stage
from tests.support import plain_c, toolchains, warps

DTYPES = {"int": np.int32, "unsigned": np.uint32, "long": np.int64, "float": np.float32, "double": np.float64}
_BATCH = 20


def parser_of_seeds(program, description, features):
    """The options that choose seeds, for a program whose generator has features that can be left out."""
    width = max(map(len, features)) + 2
    listed = "\n".join(f"  {name:{width}}{meaning}" for name, meaning in features.items())
    parser = argparse.ArgumentParser(
        program,
        description=description,
        epilog=f"features:\n{listed}",
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    add = parser.add_argument
    add("--count", type=int, default=100, help="how many seeds (default: 100)")
    add("--first", type=int, default=0, help="the first seed (default: 0)")
    add("--without", action="append", default=[], choices=features, metavar="FEATURE", help="repeatable")
    add("--jobs", type=int, default=1, help="how many processes at once (default: 1)")
    return parser


class Part(NamedTuple):
    """An argument that points into another array argument, so that the two overlap."""

    argument: int
    start: int = 0


class Case:
    """A subclass sets `text` and `properties` from `draw`, and writes `arguments`."""

    step = ""
    """The step that the properties force."""
    has_fixed_order = True
    """Whether inexact data gives the same bits in every run."""

    def __init__(self, seed):
        self.seed, self.name, self.draw = seed, f"k{seed}", random.Random(seed)

    def chance(self, probability):
        return self.draw.random() < probability

    def arguments(self, rng, is_exact):
        """Integers, flat arrays and `Part`s for one launch, whose sizes come from `rng`."""
        raise NotImplementedError

    def plain(self):
        """The text, without what `plain_c` cannot take."""
        return self.text.replace("@reduce", "")

    def launches(self):
        """For each launch, whether its data is exact, and a function that makes its arguments afresh."""
        for number, is_exact in enumerate([True, True, True, not self.has_fixed_order]):
            yield is_exact, lambda n=number, e=is_exact: self.arguments(np.random.default_rng([self.seed, n]), e)


def _resolved(arguments):
    return [arguments[each.argument][each.start :] if isinstance(each, Part) else each for each in arguments]


def _on_device(device, kernel, arguments):
    memories = [device.malloc(each) if isinstance(each, np.ndarray) else each for each in arguments]
    kernel(*_resolved(memories))
    return [each.to_ndarray() for each in memories if isinstance(each, okl.Memory)]


def _in_emulator(program, name, arguments):
    copies = [warps.at_end_of_memory(each) if isinstance(each, np.ndarray) else each for each in arguments]
    program.call_in_place(name, *_resolved(copies))
    return _arrays(copies)


def _arrays(arguments):
    return [each for each in arguments if isinstance(each, np.ndarray)]


def _fault(case, run, library):
    serial = okl.Device("Serial")
    for number, (is_exact, make) in enumerate(case.launches()):
        if is_exact:
            plain_c.call(library[case.name], *_resolved(arguments := make()))
            expected = _arrays(arguments)
        else:
            unoptimised = {"optimize": False, "compiler_flags": "-O0"}
            expected = _on_device(serial, serial.buildKernelFromString(case.text, case.name, unoptimised), make())
        for at, (right, actual) in enumerate(zip(expected, run(make()), strict=True)):
            if not (np.array_equal(right, actual) if is_exact else right.tobytes() == actual.tobytes()):
                return f"launch {number} leaves {(right != actual).sum()} of {right.size} wrong in array {at}"
    return ""


def outcomes(cases, folder, device=None):
    """For each case, the step's remark and what is wrong. Without a device, warps.py runs the CUDA output."""
    library = plain_c.library("\n".join(case.plain() for case in cases), folder)
    if device is None:
        translations = {case: okl.translate(case.text, "CUDA", case.properties) for case in cases}
        program = warps.Program(translations.values(), folder)
    for case in cases:
        if device is None:
            info = translations[case].info
            fault = _fault(case, lambda values, name=case.name: _in_emulator(program, name, values), library)
        else:
            # Oclgrind's optimiser moves loads out from under their guards, and those show as races.
            flags = {"compiler_flags": "-cl-opt-disable -DOKL_NO_FMA=0"} if "Oclgrind" in device.name else {}
            kernel = device.buildKernelFromString(case.text, case.name, case.properties | flags)
            info, fault = kernel.info, _fault(case, lambda values, k=kernel: _on_device(device, k, values), library)
        yield case, next(each for each in info[0]["optimizations"] if each["step"] == case.step), fault


def assert_all_right(cases, folder, device=None):
    """The step must also have applied to most of the cases."""
    found = list(outcomes(cases, folder, device))
    assert {case.seed: fault for case, _, fault in found if fault} == {}
    assert sum(remark["applied"] for _, remark, _ in found) >= 0.7 * len(cases)


def assert_free_of_races(module, seeds, folder):
    """Runs a module's `main` under Oclgrind, which exits with 0 whatever it finds."""
    log = folder / "log"
    command = toolchains.program("oclgrind"), "--data-races", "--log", log, sys.executable, "-m", module.__name__
    output = toolchains.run(*command, seeds.start, len(seeds), "Oclgrind", env={"PYOPENCL_NO_CACHE": "1"}).stdout
    assert not log.read_text()
    assert f"0 of {len(seeds)} seeds failed" in output and " to 0\n" not in output


def main(kind):
    parser = argparse.ArgumentParser(description=sys.modules[kind.__module__].__doc__)
    parser.add_argument("first", type=int)
    parser.add_argument("count", type=int, help="with 0, print the first seed's kernel")
    parser.add_argument("mode", nargs="?", help="by default the CUDA output runs on the CPU")
    options = parser.parse_args()
    if not options.count:
        print(f"// properties: {kind(options.first).properties}\n{kind(options.first).text}")
        return 0
    pipeline.OBSERVERS.append(verify_stage)
    warnings.simplefilter("error", okl.OklWarning)
    device = okl.Device("OpenCL") if options.mode == "Oclgrind" else options.mode and toolchains.device(options.mode)
    assert (options.mode == "Oclgrind") == bool(device and "Oclgrind" in device.name)
    seeds, failed, applied = range(options.first, options.first + options.count), 0, 0
    for at in range(0, len(seeds), _BATCH):
        with tempfile.TemporaryDirectory() as folder:
            for case, remark, fault in outcomes(list(map(kind, seeds[at : at + _BATCH])), Path(folder), device):
                failed, applied = failed + bool(fault), applied + remark["applied"]
                if fault or not remark["applied"]:
                    print(f"seed {case.seed}: {fault or 'declined, because ' + remark['reason']}", flush=True)
    print(f"{failed} of {len(seeds)} seeds failed; '{kind.step}' applied to {applied}")
    return int(failed > 0)
