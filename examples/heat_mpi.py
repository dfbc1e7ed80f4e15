"""The heat equation on a plate whose rows are shared among MPI ranks. It needs mpi4py.

mpirun -n 2 python examples/heat_mpi.py [--gpu-aware] [--save plate.npy]
"""

import argparse
from pathlib import Path

import numpy as np
from mpi4py import MPI

import okl_py as okl

ROWS, COLUMNS, STEPS, RATE = 61, 48, 50, 0.2

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--gpu-aware", action="store_true", help="this MPI can send from GPU memory")
parser.add_argument("--save", help="where to write the final temperatures")
options = parser.parse_args()

world = MPI.COMM_WORLD
device = okl.Device(device_id="local_rank")
step = device.buildKernel(Path(__file__).with_name("heat.okl"), "step")
direct = options.gpu_aware or device.mode not in ("CUDA", "HIP", "OpenCL")

plate = np.random.default_rng(0).random((ROWS + 2, COLUMNS))
mine = np.array_split(np.arange(1, ROWS + 1), world.size)[world.rank]
u, following = (device.malloc(plate[mine[0] - 1 : mine[-1] + 2]) for _ in range(2))
above = world.rank - 1 if world.rank > 0 else MPI.PROC_NULL
below = world.rank + 1 if world.rank < world.size - 1 else MPI.PROC_NULL


def row(memory, j):
    return memory[j * COLUMNS : (j + 1) * COLUMNS]


def exchange(edge, to, halo, source):
    if direct:  # mpi4py takes Memory as it is.
        world.Sendrecv(edge, to, recvbuf=halo, source=source)
    else:
        received = halo.to_ndarray()
        world.Sendrecv(edge.to_ndarray(), to, recvbuf=received, source=source)
        halo.copy_from(received)


for _ in range(STEPS):
    exchange(row(u, 1), above, row(u, len(mine) + 1), below)
    exchange(row(u, len(mine)), below, row(u, 0), above)
    step(len(mine), COLUMNS, RATE, u, following)
    u, following = following, u

parts = world.gather(u.to_ndarray().reshape(-1, COLUMNS)[1:-1])
if world.rank == 0:
    for _ in range(STEPS):
        neighbours = plate[:-2, 1:-1] + plate[2:, 1:-1] + plate[1:-1, :-2] + plate[1:-1, 2:]
        plate[1:-1, 1:-1] += RATE * (neighbours - 4 * plate[1:-1, 1:-1])
    np.testing.assert_allclose(np.vstack(parts), plate[1:-1], rtol=1e-12)
    if options.save:
        np.save(options.save, np.vstack(parts))
    print(f"{STEPS} steps on {world.size} rank(s) of {device.mode}; the plate matches NumPy's")
