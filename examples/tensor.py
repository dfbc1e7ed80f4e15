"""Inner dims that come from an argument: one generic binary, or one for each shape with `specialize`."""

from pathlib import Path

import numpy as np

import okl_py as okl

device = okl.Device()
random = np.random.default_rng(0)
for specialize in (False, True):
    kernel = device.buildKernel(Path(__file__).with_name("tensor.okl"), "differentiate", {"specialize": specialize})
    for n in (5, 8):
        D, u = random.random((n, n)), random.random((300, n, n))
        v = np.empty_like(u)
        kernel(len(u), n, D, u, v)
        np.testing.assert_allclose(v, D @ u + u @ D.T, rtol=1e-12)
    blocks = [variant["block"] for variant in kernel.info[0]["variants"]]
    print(f"specialize={specialize} on {device.mode} matches NumPy, with binaries for {blocks or 'any block'}")
