"""Add two vectors on the best device there is."""

from pathlib import Path

import numpy as np

import okl_py as okl

device = okl.Device()
add = device.buildKernel(Path(__file__).with_name("add.okl"), "addVectors")

a, b = np.random.default_rng(0).random((2, 100_000), dtype=np.float32)
out = np.empty_like(a)
add(a.size, a, b, out)

np.testing.assert_array_equal(out, a + b)
print(f"added {a.size} floats on {device.mode} ({device.name}); the sum matches NumPy's")
