"""Inner dims that come from an argument: one generic binary, or one for each shape with `specialize`."""

from pathlib import Path

import numpy as np

import okl_py as okl

device = okl.Device()
random = np.random.default_rng(0)
for specialize in (False, True):
    kernel = device.buildKernel(Path(__file__).with_name("tensor.okl"), "differentiate", {"specialize": specialize})
    for n in (5, 8):
        D, u = random.random((n, n), np.float32), random.random((100, n, n, n), np.float32)
        v = np.empty_like(u)
        kernel(len(u), n, D, u, v)
        expected = sum((u.swapaxes(axis, 3) @ D.T).swapaxes(axis, 3) for axis in (1, 2, 3))
        np.testing.assert_allclose(v, expected, rtol=1e-5)
    blocks = [variant["block"] for variant in kernel.info[0]["variants"]]
    print(f"specialize={specialize} on {device.mode} matches NumPy, with binaries for {blocks or 'any block'}")
