"""Run conformance cases, check their answers, and print a digest of each result's bits for another system to match."""

import argparse
import hashlib
import sys
import warnings

import numpy as np

import okl_py as okl
from tests.support.cases import CASES

WAYS = {
    "Serial": ("Serial", {}),
    "lanes": ("Serial", {"simd": True}),
    "OpenMP": ("OpenMP", {}),
    "Check": ("Check", {}),
    "OpenCL": ("OpenCL", {}),
}
"""The mode and the properties of each way to run a case."""
RUNNABLE = {case.name: case for case in CASES if "args" in case.spec}


def digest(arrays):
    """The sign and the payload of a NaN may differ between processors, so all NaNs count as one."""
    whole = hashlib.sha256()
    for array in arrays:
        reals = array.view(array.real.dtype) if array.dtype.kind == "c" else array
        whole.update((np.where(np.isnan(reals), np.nan, reals) if reals.dtype.kind == "f" else reals).tobytes())
    return whole.hexdigest()[:16]


def lines(ways, names):
    """A line for each case and way. A wrong answer raises an error."""
    devices = {way: okl.Device(WAYS[way][0]) for way in ways}
    for name in names:
        for way, device in devices.items():
            with warnings.catch_warnings(action="ignore", category=okl.OklWarning):
                arguments = RUNNABLE[name].run(device, **WAYS[way][1], autotune=False)
            yield f"{name} {way} {digest(value for value in arguments.values() if isinstance(value, np.ndarray))}"


def main():
    parser = argparse.ArgumentParser(prog="python -m tests.platforms.bits", description=__doc__)
    parser.add_argument("ways", type=lambda text: text.split(","), help=f"some of {','.join(WAYS)}")
    parser.add_argument("cases", nargs="*", default=list(RUNNABLE), help="their names (default: all)")
    options, failed = parser.parse_args(), False
    for name in options.cases:
        try:
            print(*lines(options.ways, [name]), sep="\n", flush=True)
        except (AssertionError, okl.OklError) as error:
            print(f"{name} failed: {error}", flush=True)
            failed = True
    return int(failed)


if __name__ == "__main__":
    sys.exit(main())
