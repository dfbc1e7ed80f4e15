"""A matrix product through tiles in shared memory, with the tile size set by a define."""

from pathlib import Path

import numpy as np

import okl_py as okl

device = okl.Device()
matmul = device.buildKernel(Path(__file__).with_name("matmul.okl"), "matmul", {"defines": {"TILE": 16}})

random = np.random.default_rng(0)
A, B = random.random((100, 70), dtype=np.float32), random.random((70, 50), dtype=np.float32)
C = np.empty((100, 50), np.float32)
matmul(M=100, N=50, K=70, A=A, B=B, C=C)

np.testing.assert_allclose(C, A @ B, rtol=1e-5)
print(f"multiplied {A.shape} by {B.shape} on {device.mode}; the product matches NumPy's")
