"""A kernel of 1,024 threads that cannot launch on CUDA without its qualifier, and runs with it."""

from pathlib import Path

import numpy as np

import okl_py as okl

GROUPS, WIDTH, ROUNDS, TERMS = 2, 1024, 3, 48

x = np.random.default_rng(0).random((TERMS, GROUPS * WIDTH))
expected = x.copy()
for _ in range(ROUNDS):
    for k in range(TERMS):
        expected[k] = 0.5 * (expected[k] + expected[(k + 1) % TERMS])

device = okl.Device()
for props in ({}, {"launch_bounds": WIDTH}):
    mix = device.buildKernel(Path(__file__).with_name("registers.okl"), "mix", props)
    y = np.zeros_like(x)
    try:
        mix(GROUPS, WIDTH, ROUNDS, x, y)
    except okl.LaunchError as error:
        print(f"{props} on {device.mode} is refused: {error}")
        continue
    np.testing.assert_allclose(y, expected, rtol=1e-12)
    registers = f" at {mix.info[0]['registers']} registers" if "registers" in mix.info[0] else ""
    print(f"{props} on {device.mode} runs{registers}, and matches NumPy")
