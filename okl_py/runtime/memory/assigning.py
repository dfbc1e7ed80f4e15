"""Fills a window of device memory, from one value or from another window: by NumPy on the CPU, or else by a kernel."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from okl_py.runtime import watching
from okl_py.runtime.arrays.host_arrays import HostArray
from okl_py.runtime.drivers.base import Driver, View
from okl_py.runtime.memory.windows import Window

KERNEL_NAME = "okl_assign"
_WORDS = {8: "unsigned long", 4: "unsigned", 2: "unsigned short", 1: "unsigned char"}
_SOURCE = """
typedef struct {{ {word} okl_words[{words}]; }} okl_element;
typedef struct {{ long okl_size[{rank}], okl_to[{rank}], okl_from[{rank}]; }} okl_axes;

@kernel void okl_assign(const long okl_count, const okl_axes okl_a, const long okl_first, okl_element *okl_target,
                        const okl_element *okl_source, const okl_element okl_value) {{
  for (long okl_i = 0; okl_i < okl_count; ++okl_i; @tile(256, @outer, @inner)) {{
    long okl_rest = okl_i, okl_t = okl_first, okl_s = 0;
    for (int okl_k = {rank} - 1; okl_k >= 0; --okl_k) {{
      const long okl_at = okl_k ? okl_rest % okl_a.okl_size[okl_k] : okl_rest;
      okl_t += okl_at * okl_a.okl_to[okl_k];
      okl_s += okl_at * okl_a.okl_from[okl_k];
      if (okl_k) okl_rest /= okl_a.okl_size[okl_k];
    }}
    if (okl_source) okl_target[okl_t] = okl_source[okl_s];
    else okl_target[okl_t] = okl_value;
  }}
}}"""
"""The kernel that assigns. Its names have a prefix, so that no macro in the device's compiler flags can meet them."""


Assigned = bytes | tuple[View, Window]
"""What is assigned: the bytes of one element, or a window that has the target's shape and does not overlap it."""


def by_numpy(driver: Driver, target: View, window: Window, itemsize: int, source: Assigned) -> None:
    """Assign to a window of `target` in a CPU mode."""
    dtype = np.dtype(f"u{itemsize}" if itemsize in _WORDS else f"V{itemsize}")

    def array(view: View, part: Window) -> HostArray:
        data = driver.export(View(view.address, view.nbytes, None, view.owner))
        return np.ndarray(part.shape, dtype, data, part.offset, part.strides)

    values = np.frombuffer(source, dtype).reshape(()) if isinstance(source, bytes) else array(*source)
    with watching.watched(driver, KERNEL_NAME) as call:
        call.tensors = call.written = [target.tensor] if target.tensor is not None else []
        call.on_host(partial(np.copyto, array(target, window), values))


def by_kernel(build: Callable[[str, str], Any], target: View, window: Window, itemsize: int, source: Assigned) -> None:
    """Assign to a window of `target` by a launch. `build` makes a kernel from its source and its name."""
    origin, source_strides = (
        (None, (0,) * len(window.shape)) if isinstance(source, bytes) else (source[0], source[1].strides)
    )
    axes = _merged(window, source_strides) or [(1, 0, 0)]
    word = math.gcd(max(_WORDS), itemsize, target.address, origin.address if origin else 0)
    kernel = build(_SOURCE.format(word=_WORDS[word], words=itemsize // word, rank=len(axes)), KERNEL_NAME)
    _, layout, _, element, *_ = kernel.dtypes.values()
    table = np.array(
        [(size, target_stride // itemsize, source_stride // itemsize) for size, target_stride, source_stride in axes],
        np.int64,
    )
    kernel(
        math.prod(window.shape),
        np.frombuffer(table.T.tobytes(), layout),
        window.offset // itemsize,
        replace(target, dtype=None),
        origin and replace(origin, dtype=None),
        np.frombuffer(source if isinstance(source, bytes) else bytes(itemsize), element),
    )


def _merged(window: Window, source_strides: tuple[int, ...]) -> list[tuple[int, int, int]]:
    """The size, the target's stride and the source's stride of each axis, with the strides in bytes.

    Neighbouring axes become one where they can, since each axis costs the kernel a division.
    """
    axes: list[tuple[int, int, int]] = []
    for size, target_stride, source_stride in zip(window.shape, window.strides, source_strides, strict=True):
        if axes and axes[-1][1:] == (size * target_stride, size * source_stride):
            axes[-1] = axes[-1][0] * size, target_stride, source_stride
        elif size > 1:
            axes.append((size, target_stride, source_stride))
    return axes
