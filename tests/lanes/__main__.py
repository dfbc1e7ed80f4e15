"""Compare random kernels in explicit vectors, bit for bit, with their unoptimised builds."""

import argparse
import sys
import tempfile
import traceback
from pathlib import Path

from okl_py import pipeline
from okl_py.translation.inspection import verify_stage
from tests.lanes import generator
from tests.lanes.programs import TOOLCHAINS


def main():
    native = [name for name, toolchain in TOOLCHAINS.items() if not toolchain.emulator]
    parser = argparse.ArgumentParser(prog="python -m tests.lanes", description=__doc__)
    parser.add_argument("first", type=int)
    parser.add_argument("count", type=int, help="how many seeds; with 0, print the first seed's kernels")
    parser.add_argument("toolchains", nargs="*", default=native, help=f"some of {', '.join(TOOLCHAINS)}")
    parser.add_argument("--size", type=int, default=8, help="how many kernels a seed has (default: 8)")
    options = parser.parse_args()
    if not options.count:
        kernels, real, properties = generator.batch(options.first, options.size)
        print(f"// real is {real}; properties: {properties}", *(kernel.text for kernel in kernels), sep="\n")
        return 0
    pipeline.OBSERVERS.append(verify_stage)
    failed = 0
    for seed in range(options.first, options.first + options.count):
        try:
            program = generator.program(seed, options.size)
            with tempfile.TemporaryDirectory() as folder:
                found = {name: program.faults(TOOLCHAINS[name], Path(folder)) for name in options.toolchains}
            faults = [f"{name}: {fault}" for name, own in found.items() for fault in own]
        except Exception:
            faults = [traceback.format_exc(limit=-6)]
        failed += bool(faults)
        print(f"seed {seed}:", "\n  ".join(faults) or "right", flush=True)
    print(f"{failed} of {options.count} seeds failed")
    return int(failed > 0)


if __name__ == "__main__":
    sys.exit(main())
