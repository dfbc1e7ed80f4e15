"""Other libraries' arrays, contexts and streams."""

import gc
import os

import numpy as np
import pytest

import okl_py as okl
from tests.support import toolchains

ADD = toolchains.ROOT / "examples/add.okl"


@pytest.fixture(params=["OpenCL", pytest.param("OpenCL-GPU", marks=pytest.mark.gpu)])
def queue(request):
    found = toolchains.device(request.param)._driver
    return found.cl.CommandQueue(found.cl.Context([found.device]))


def test_pyopencl_arrays_and_buffers_on_the_callers_queue(queue):
    import pyopencl.array

    device = okl.Device("OpenCL", queue=queue)
    a = pyopencl.array.to_device(queue, np.arange(100, dtype=np.float32))
    out = pyopencl.array.to_device(queue, np.zeros(100, np.float32))
    device.buildKernel(ADD, "addVectors")(90, a.data, a[7:], out[3:])
    np.testing.assert_array_equal(out.get(), np.r_[0, 0, 0, 2 * np.arange(90) + 7, np.zeros(7)])
    memory = device.malloc(np.zeros(4, np.float32))
    memory[1:3].share().set(np.ones(2, np.float32))
    assert memory.to_ndarray().tolist() == [0, 1, 1, 0]


def test_pyopencl_arrays_on_another_queue_of_the_callers_context(queue):
    import pyopencl.array

    add = okl.Device(context=queue.context).buildKernel(ADD, "addVectors")
    a = pyopencl.array.to_device(queue, np.ones(2**20, np.float32))
    for _ in range(5):
        add(a.size, a, a, a)
    assert (a.get() == 32).all()
    with pytest.raises(okl.LaunchError, match=r"'a' .* belongs to another OpenCL context"):
        toolchains.device("OpenCL").buildKernel(ADD, "addVectors")(1, a, a, a)
    with pytest.raises(okl.LaunchError, match=r"'a' .* is on another device"):
        toolchains.device("Serial").buildKernel(ADD, "addVectors")(1, a, a, a)


@pytest.fixture
def add(gpu):
    return gpu.buildKernel(ADD, "addVectors")


def test_cupy_arrays_are_not_copied(gpu, add):
    import cupy

    a, memory = cupy.arange(100, dtype="f"), gpu.malloc(np.zeros(100, np.float32))
    add(99, a, a[1:], memory)
    for shared in (cupy.asarray(memory), cupy.from_dlpack(memory), memory.share()):
        assert shared.data.ptr == memory._address
        np.testing.assert_array_equal(shared.get()[:99], 2 * np.arange(99) + 1)
    for faulty, message in ((a[::2], "C-contiguous"), (a.astype("d"), "dtype float64")):
        with pytest.raises(okl.LaunchError, match=message):
            add(1, a, a, faulty)


@pytest.mark.parametrize("protocol", ["__cuda_array_interface__", "__dlpack__ __dlpack_device__"])
def test_any_array_with_a_protocol(add, protocol):
    import cupy

    a = cupy.ones(10, "f")
    other = type("Other", (), {name: property(lambda _, name=name: getattr(a, name)) for name in protocol.split()})()
    add(10, other, other, other)
    assert (a.get() == 2).all()


def test_torch_tensors_on_a_stream_of_their_own(gpu, add):
    torch = pytest.importorskip("torch")
    a, ones = torch.zeros(2**20, device="cuda"), gpu.malloc(np.ones(2**20, np.float32))
    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream()):
        torch.cuda._sleep(200_000_000)  # A launch on any other stream would overtake the fill.
        a.fill_(5)
        add(len(a), a, a, a)
        add(len(a), a, ones, ones)
        result = a * 2
        assert (ones.to_ndarray() == 11).all()
        assert bool((result == 20).all())
    assert torch.from_dlpack(ones).data_ptr() == torch.as_tensor(ones, device="cuda").data_ptr() == ones._address
    with pytest.raises(okl.LaunchError, match="lazy conjugate or negation"):
        add(1, a._neg_view(), a, a)
    gpu.set_stream(stream := torch.cuda.Stream())
    assert gpu.get_stream().native.ptr == stream.cuda_stream
    gpu.set_stream(None)
    host = torch.ones(4)
    add(4, host, host, host)
    assert host.tolist() == [2] * 4


def test_a_graph_replays(gpu, add):
    import cupy

    a, one = cupy.zeros(1000, "f"), gpu.malloc(np.ones(1000, np.float32))
    cupy.cuda.Device().synchronize()
    with cupy.cuda.Stream(non_blocking=True) as stream:
        stream.begin_capture()
        add(1000, a, one, a)
        add(n=10, a=a, b=one, out=a)
        graph = stream.end_capture()
        for _ in range(3):
            graph.launch()
        assert a.get().tolist() == [6] * 10 + [3] * 990


def test_a_graph_is_captured_with_another_librarys_array(gpu, add):
    import cupy

    a, other = cupy.ones(10, "f"), type("Other", (), {})()
    other.__cuda_array_interface__ = {"data": (a.data.ptr, False), "shape": (10,), "typestr": "<f4", "version": 3}
    add(10, other, other, other)
    gpu.finish()
    with cupy.cuda.Stream(non_blocking=True) as stream:
        stream.begin_capture()
        for _ in range(2):
            add(10, other, other, other)
        stream.end_capture().launch()
        assert (a.get() == 8).all()


def test_a_graph_of_torch_replays(add):
    torch = pytest.importorskip("torch")
    a, graph = torch.ones(100, device="cuda"), torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        add(100, a, a, a)
    graph.replay()
    graph.replay()
    assert a.tolist() == [4] * 100


def test_a_million_launches_leak_nothing(gpu, add):
    def held():
        gpu.finish()
        gc.collect()
        with open("/proc/self/statm") as file:
            return len(gc.get_objects()), int(file.read().split()[1]) * os.sysconf("SC_PAGE_SIZE")

    total, one = gpu.malloc(np.zeros(1, np.float32)), gpu.malloc(np.ones(1, np.float32))
    for _ in range(20_000):
        add(1, total, one, total)
    objects, resident = held()
    for _ in range(1_000_000):
        add(1, total, one, total)
    assert total.to_ndarray()[0] == 1_020_000
    assert held()[0] - objects < 100
    assert held()[1] - resident < 2**20
