"""Prepares calls of other libraries on CuPy's arrays. Each library is imported when it is first needed."""

from importlib import import_module
from pathlib import Path

import numpy as np


def _tensors(*arrays):
    import torch

    return [torch.from_dlpack(array) for array in arrays]


def in_torch(function, *arrays):
    """`function` takes the module `torch`, and then the arrays as tensors."""
    import torch

    tensors = _tensors(*arrays)
    return lambda: function(torch, *tensors)


def compiled(function, *arrays):
    import torch

    function, tensors = torch.compile(function, dynamic=False), _tensors(*arrays)
    return lambda: function(*tensors)


def numba(pick, grid, block, *args):
    """`pick` takes a kernel from the module `peers_numba`."""
    kernels = import_module("benchmarks.textbook.peers_numba")
    args = [each if np.isscalar(each) else kernels.cuda.as_cuda_array(each, sync=False) for each in args]
    launch = pick(kernels)[grid, block]

    def call():
        launch(*args)

    return call


def triton_softmax(x, y):
    from benchmarks.textbook.peers_triton import softmax

    (rows, cols), tensors = x.shape, _tensors(x, y)

    def call():
        softmax[(rows,)](*tensors, cols, cols, num_warps=8 if cols > 1024 else 1)

    return call


def cusparse(data, indices, indptr, x):
    from cupyx.scipy import sparse

    matrix = sparse.csr_matrix((data.copy(), indices.copy(), indptr.copy()), (len(x), len(x)))
    return lambda: matrix @ x


def raw_nbody(n, eps2, body, acc):
    import cupy

    kernel = cupy.RawKernel(Path(__file__).with_name("peers.cu").read_text(), "nbody")
    return lambda: kernel((-(-n // 256),), (256,), (np.int32(n), np.float32(eps2), body, acc))
