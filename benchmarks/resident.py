"""The arguments of a production kernel as okl_py's own memory, for a GPU on which no array library is at hand."""

import copy

import numpy as np

from benchmarks.harness import HERE
from benchmarks.listing import arguments, tolerance_for, values_needed

_PERIOD = 2**18 + 3
"""The reals repeat after so many. It is a prime, so that no stride of a kernel meets the same value again."""
_PARTS = 2**16
_TYPES = {"f8": "double", "f4": "float", "i4": "int", "i8": "long"}


def host_arguments(entry, kernel, elements):
    """The arguments, with only one period of each array of reals."""
    return arguments(entry, kernel, elements, 1 + 0.1 * np.random.default_rng(0).random(_PERIOD), np)


class Resident:
    """Makes and compares arrays on one device."""

    def __init__(self, device):
        self._device, props = device, {"optimize": False}
        self._modules = {
            np.dtype(dtype): device.build_module(HERE / "resident.okl", props | {"defines": {"T": name}})
            for dtype, name in _TYPES.items()
        }

    def arguments(self, entry, elements, on_host):
        found = {}
        for name, value in on_host.items():
            found[name] = self._device.array(value) if isinstance(value, np.ndarray) else value
            if isinstance(value, np.ndarray) and value.dtype.kind == "f":
                pattern, found[name] = found[name], self._device.empty(values_needed(entry, elements), value.dtype)
                self._modules[value.dtype].repeat(found[name].size, pattern.size, pattern, found[name])
        return found

    def result(self, kernel, entry, args):
        """The arguments after a launch on copies of those that it writes."""
        after = args | {name: copy.copy(args[name]) for name in entry["written"]}
        kernel(*after.values())
        return after

    def verdict(self, entry, args, expected, actual):
        """What is wrong with a result, on all the elements of the arrays that are written."""
        has_written, found = False, self._device.empty((2, _PARTS), "f8")
        for name in entry["written"]:
            undefined = "xyzw".find(entry["undefined"].get(name, "none"))
            compare = self._modules[args[name].dtype].compare
            compare(args[name].size, _PARTS, undefined, args[name], expected[name], actual[name], found[0], found[1])
            largest, error = found.to_ndarray().max(axis=1)
            if not np.isfinite(error) or error > tolerance_for(args) * max(largest, 0):
                return f"{name} is wrong"
            has_written |= largest >= 0
        return "" if has_written else "the baseline wrote nothing"


def seconds_of(kernel, args, launches):
    """The mean time of some launches on the device. None of the host's time between them counts."""
    with kernel.device.profile() as profile:
        for _ in range(launches):
            kernel(*args.values())
    (row,) = profile.kernels.values()
    return row.seconds / launches
