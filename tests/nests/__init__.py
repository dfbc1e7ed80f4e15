"""Random race-free kernels, and their comparison with plain C. `python -m tests.nests --help` says how to run them.

`generator.generate` makes a `model.Program` from a seed. `model` prints it as OKL, and `oracle` as plain C++.
`runner` compares the two on any mode, each batch of seeds in a `worker` process.
"""
