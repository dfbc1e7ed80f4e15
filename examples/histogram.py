"""A histogram whose bins are spread over the shared memory of a cluster, where the device has clusters."""

from pathlib import Path

import numpy as np

import okl_py as okl

device = okl.Device()
histogram = device.buildKernel(Path(__file__).with_name("histogram.okl"), "histogram")

data = np.random.default_rng(0).integers(0, 2**16, 200_000, np.uint16)
bins = np.zeros(2**16, np.int32)
histogram(4, data.size, data, bins)

np.testing.assert_array_equal(bins, np.bincount(data, minlength=bins.size))
where = "clusters' shared memory" if device.capabilities.clusters else "global memory"
print(f"counted {data.size} values in {where} on {device.mode}; the histogram matches NumPy's")
