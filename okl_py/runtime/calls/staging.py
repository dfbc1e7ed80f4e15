"""Brings the host arrays of one call to the device, and their results back."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import combinations

import numpy as np

from okl_py.diagnostics import LaunchError
from okl_py.loadable import Parameter
from okl_py.runtime.arrays.host_arrays import HostArray
from okl_py.runtime.drivers.base import View
from okl_py.runtime.watching import KernelCall


def check_overlaps(arguments: Sequence[tuple[Parameter, object]]) -> None:
    """Refuse host arrays that overlap where one may be written, since iterations would depend on each other.

    The very same array may be passed twice, unless a parameter is `@restrict`.
    """
    arrays = [(parameter, array) for parameter, array in arguments if isinstance(array, np.ndarray)]
    ranges = [(parameter, array.ctypes.data, array.nbytes) for parameter, array in arrays if array.nbytes]
    for (a, a_start, a_size), (b, b_start, b_size) in combinations(ranges, 2):
        if (a.writable or b.writable) and a_start < b_start + b_size and b_start < a_start + a_size:
            if a_start != b_start:
                raise LaunchError(
                    f"the arguments '{a.name}' and '{b.name}' overlap, and one may be written; pass a copy"
                )
            if a.restrict or b.restrict:
                raise LaunchError(f"the arguments '{a.name}' and '{b.name}' are one array, which @restrict rules out")


def _part(copy: View, array: HostArray) -> View:
    """An array's own extent within the copy that it may share with a longer one."""
    return View(copy.address, array.nbytes, None, copy.owner, array.flags.writeable)


@contextmanager
def staged(call: KernelCall, pointers: Sequence[tuple[Parameter, View | HostArray]]) -> Iterator[list[View]]:
    """Give a view on the device for each array. Unless the body fails, copy back those that may have changed."""
    arrays = [(parameter, array) for parameter, array in pointers if not isinstance(array, View)]
    check_overlaps(arrays)
    driver = call.driver
    if arrays and call.is_held and not driver.shares_host_memory:
        name = arrays[0][0].name
        raise LaunchError(f"the argument '{name}' is on the host, and a recording copies nothing; use device.array")
    copies: dict[int, View] = {}
    with driver.ordered_with([array for _, array in pointers if isinstance(array, View) and array.address]):
        # Arrays that start at the same address share one copy, so the longest comes first.
        for parameter, array in sorted(arrays, key=lambda pair: -pair[1].nbytes):
            if (start := array.ctypes.data) not in copies:
                shared = driver.shares_host_memory
                copies[start] = View(start, array.nbytes, None, array) if shared else driver.allocate(array.nbytes)
                if array.nbytes and not shared:
                    with call.copying(parameter.name, True, array.nbytes):
                        driver.write(copies[start].address, array)
        views = [array if isinstance(array, View) else _part(copies[array.ctypes.data], array) for _, array in pointers]
        with driver.inspecting(views):
            yield views
        if arrays and not driver.shares_host_memory:
            for parameter, array in arrays:
                if parameter.writable and array.nbytes:
                    with call.copying(parameter.name, False, array.nbytes):
                        driver.read(copies[array.ctypes.data].address, array)
            driver.finish(driver.current_stream())
