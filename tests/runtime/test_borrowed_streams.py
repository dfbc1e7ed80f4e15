"""The streams that PyTorch's and JAX's arrays are launched on, with stand-ins for those libraries and for CuPy."""

import sys
from contextlib import contextmanager
from types import SimpleNamespace

import numpy as np
import pytest

import okl_py as okl
from okl_py.interop import jax_function
from okl_py.interop.functional import Functional
from tests.runtime.test_modules import general_calls
from tests.support import fake_cupy, toolchains


class Tensor:
    dtype, layout, is_cuda, is_cpu, requires_grad = "torch.float32", "strided", True, False, False
    nbytes = 16
    is_conj = is_neg = staticmethod(lambda: False)

    def __init__(self, address, gpu=0):
        self.device, self.version = SimpleNamespace(index=gpu), 0
        self.data_ptr, self.get_device = lambda: address, lambda: gpu
        self.is_contiguous, self.numel = lambda: True, lambda: 4


@pytest.fixture
def gpu(monkeypatch):
    """`log` has the stream of each launch, and a pair for each stream that waits for another."""
    cupy, log, streams = fake_cupy.make(), [], [SimpleNamespace(ptr=0)]
    state = SimpleNamespace(log=log, torch_stream=0)

    @contextmanager
    def from_external(stream):
        streams.append(SimpleNamespace(ptr=stream.__cuda_stream__()[1]))
        yield
        streams.pop()

    def bump(tensors):
        for tensor in tensors:
            tensor.version += 1

    cuda = cupy.cuda
    cuda.get_current_stream, cuda.Stream = lambda _: streams[-1], SimpleNamespace(from_external=from_external)
    cuda.driver.launchKernel, cuda.runtime.streamIsCapturing = lambda *launch: log.append(launch[8]), lambda _: False
    cuda.runtime.eventRecord = lambda _, stream: log.append(stream)
    cuda.runtime.streamWaitEvent = lambda stream, _: log.append((log.pop(), stream))
    internals = SimpleNamespace(_increment_version=bump, _cuda_getCurrentRawStream=lambda _: state.torch_stream)
    torch = SimpleNamespace(
        Tensor=Tensor, nn=SimpleNamespace(Parameter=Tensor), strided="strided", is_grad_enabled=bool, _C=internals
    )
    torch.autograd = SimpleNamespace(forward_ad=SimpleNamespace(_current_level=-1))
    monkeypatch.setitem(sys.modules, "cupy", cupy)
    monkeypatch.setitem(sys.modules, "torch", torch)
    monkeypatch.delitem(sys.modules, "torch._dynamo", raising=False)
    state.add = okl.Device("CUDA").buildKernel(toolchains.ROOT / "examples/add.okl", "addVectors")
    return state


def test_tensors_go_on_torchs_stream_by_the_fast_path(gpu, monkeypatch):
    slow, a, out = general_calls(gpu.add, monkeypatch), Tensor(0x100), Tensor(0x200)
    for gpu.torch_stream in (0, 0, 7):
        gpu.add(4, a, None, out)
    assert (gpu.log, len(slow), a.version) == ([0, 0, 7], 1, 0) and out.version >= 3
    gpu.log.clear()
    gpu.add(4, a, fake_cupy.Array(0x300), out)
    assert gpu.log == [(0, 7), 7, (7, 0)]
    with pytest.raises(okl.LaunchError, match="is on GPU 1"):
        gpu.add(4, a, a, Tensor(0x200, gpu=1))


def test_xlas_buffers_go_on_xlas_stream(gpu):
    def launch(ordinal):
        buffer = SimpleNamespace(shape=(4,), dtype=np.dtype("f"), __dlpack_device__=lambda: (2, ordinal))
        buffer.__cuda_array_interface__ = {"data": (0x100, True)}
        buffers = dict.fromkeys(("a", "b", "out"), buffer)
        jax_function._launch(Functional(gpu.add, None), SimpleNamespace(stream=5), {"n": 4}, buffers)

    launch(0)
    gpu.add.device._driver.stream = SimpleNamespace(ptr=3)
    launch(0)
    assert gpu.log == [5, (5, 3), 3, (3, 5)]
    with pytest.raises(okl.LaunchError, match="JAX runs it on GPU 1"):
        launch(1)
