"""Particles binned by cell, with atomics that hand back a value."""

from pathlib import Path

import numpy as np

import okl_py as okl

N, SIDE = 100_003, 32

device = okl.Device()
scatter, bin = (device.buildKernel(Path(__file__).with_name("particles.okl"), name) for name in ("scatter", "bin"))

positions = np.zeros((N, 2), np.float32)
ranks, counts, starts, order, tally = (np.zeros(size, np.int32) for size in (N, SIDE**2, SIDE**2, N, 2))
scatter(N, 2024, positions)
bin(N, SIDE, positions, ranks, counts, starts, order, tally)

cells = (positions * SIDE).astype(int) @ [1, SIDE]
by_start = np.argsort(starts, kind="stable")
np.testing.assert_array_equal(counts, np.bincount(cells, minlength=SIDE**2))
np.testing.assert_array_equal(cells[order], np.repeat(by_start, counts[by_start]))
np.testing.assert_array_equal(np.sort(order), np.arange(N))
np.testing.assert_array_equal(tally, [N, counts.max()])
print(f"binned {N} particles on {device.mode}, up to {tally[1]} in a cell, which matches NumPy's count")
