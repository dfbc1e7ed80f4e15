"""The scratch memory of launches that another library captures into a CUDA graph."""

import ctypes
import time
from collections import defaultdict

import pytest

import okl_py as okl
from okl_py.runtime.drivers.base import View
from okl_py.runtime.drivers.cuda_hip import cupy_kernel, graph_memory
from tests.passes.test_reductions import SUM


class FakeCuda:
    """The part of CUDA's driver that keeps user objects. Streams 10 to 19 are captured into graph 1, and so on."""

    def __init__(self):
        self.objects, self.of_graph = [], defaultdict(list)

    def cuThreadExchangeStreamCaptureMode(self, mode):
        return 0

    def cuStreamGetCaptureInfo_v2(self, stream, status, number, graph, nodes, count):
        number._obj.value = graph._obj.value = (stream.value or 0) // 10
        return 0 if stream.value else 900

    def cuUserObjectCreate(self, made, pointer, destructor, references, flags):
        address = ctypes.cast(destructor, ctypes.c_void_p).value
        self.objects.append((ctypes.CFUNCTYPE(None, ctypes.c_void_p)(address), pointer))
        made._obj.value = len(self.objects)

    def cuGraphRetainUserObject(self, graph, user_object, count, flags):
        self.of_graph[graph.value].append(self.objects[user_object.value - 1])

    def destroy(self, graph):
        for destructor, pointer in self.of_graph.pop(graph):
            destructor(pointer)


def test_memory_is_reused_only_once_its_graph_is_destroyed(monkeypatch):
    cuda, addresses = FakeCuda(), iter(range(1, 100))
    monkeypatch.setattr(cupy_kernel, "libcuda", lambda: cuda)
    monkeypatch.setattr(graph_memory, "_buffers", {})

    def capture(graph, gpu=0, nbytes=64, stream=0):
        return graph_memory.for_capture(
            gpu, 10 * graph + stream, nbytes, lambda size: View(next(addresses), size, None, None)
        ).address

    assert [capture(1), capture(1, stream=1), capture(1), capture(2)] == [1, 2, 1, 3]
    cuda.destroy(1)
    assert [capture(3, gpu=1), capture(3, nbytes=128), capture(3), capture(4), capture(5)] == [4, 5, 1, 2, 6]
    with pytest.raises(okl.DeviceError, match="error 900"):
        capture(0)


@pytest.mark.gpu
def test_captures_in_a_loop_do_not_pile_up_memory(cuda):
    import cupy

    kernel, stream = cuda.buildKernelFromString(SUM, "k"), cupy.cuda.Stream(non_blocking=True)
    ones, total = cupy.ones(2**20, "f4"), cupy.zeros(1, "f4")
    cupy.cuda.Device().synchronize()

    def growth_by(count, kept):
        before = sum(map(len, graph_memory._buffers.values()))
        for _ in range(count):
            with stream:
                stream.begin_capture(cupy.cuda.runtime.streamCaptureModeGlobal)
                kernel(2**20, ones, total)
                graph = stream.end_capture()
                graph.launch(stream)
                stream.synchronize()
            if kept is not None:
                kept.append(graph)
            del graph
            time.sleep(0.01)  # CUDA calls the destructor on a thread of its own.
        return sum(map(len, graph_memory._buffers.values())) - before

    assert growth_by(50, None) <= 10
    assert growth_by(50, []) >= 30
    assert total.item() == 100 * 2**20
