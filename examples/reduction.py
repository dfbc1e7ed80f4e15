"""A dot product, with the vectors kept in device memory."""

from pathlib import Path

import numpy as np

import okl_py as okl

device = okl.Device()
dot = device.buildKernel(Path(__file__).with_name("reduction.okl"), "dot")

x, y = np.random.default_rng(0).random((2, 200_003))
total = device.malloc(np.zeros(1))
dot(64, x.size, device.malloc(x), device.malloc(y), total)

np.testing.assert_allclose(total.to_ndarray(), [x @ y], rtol=1e-12)
print(f"x . y = {total.to_ndarray()[0]:.6f} on {device.mode}, which matches NumPy's")
