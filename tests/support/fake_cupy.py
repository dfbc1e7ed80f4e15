"""A stand-in for CuPy with two GPUs, which runs nothing. It shows what the CUDA and HIP drivers ask of CuPy."""

from types import SimpleNamespace

import numpy as np

ON_GPU_1 = 0x1000_0000
"""Addresses from here on belong to the second GPU."""


class Array:
    def __init__(self, address, size=4):
        self.data = SimpleNamespace(ptr=address, device_id=int(address >= ON_GPU_1))
        self.size, self.nbytes, self.dtype = size, 4 * size, np.dtype("f")
        self.flags = SimpleNamespace(c_contiguous=True)


def make(capability=90, driver_version=13050):
    """`launches` lists the grids that were launched. Events are done once the stream is synchronised."""
    launches, events = [], []

    def new_event(**_):
        events.append(SimpleNamespace(ptr=1, done=False))
        return events[-1]

    def synchronize():
        for event in events:
            event.done = True

    def asarray(value, copy):
        address = value.__cuda_array_interface__["data"][0]
        return Array(address % ON_GPU_1)  # CuPy copies from another GPU.

    def from_dlpack(value):
        value.__dlpack__(stream=1, max_version=(1, 0), copy=None)
        return Array(0x100 + ON_GPU_1 * value.__dlpack_device__()[1])

    properties = {
        "name": b"a GPU", "major": capability // 10, "minor": capability % 10, "warpSize": 32,
        "maxThreadsPerMultiProcessor": 2048, "maxThreadsPerBlock": 1024, "maxThreadsDim": (1024, 1024, 64),
        "sharedMemPerBlock": 49152, "multiProcessorCount": 8,
    }  # fmt: skip
    runtime = SimpleNamespace(
        is_hip=False,
        CUDARuntimeError=type("CUDARuntimeError", (RuntimeError,), {}),
        getDeviceCount=lambda: 2,
        getDeviceProperties=lambda _: properties,
        driverGetVersion=lambda: driver_version,
        getDevice=lambda: 0,
        streamIsCapturing=lambda _: stream.is_capturing,
        **dict.fromkeys(("setDevice", "free", "eventRecord", "streamWaitEvent"), lambda *_: None),
    )
    driver = SimpleNamespace(
        CUDADriverError=type("CUDADriverError", (RuntimeError,), {}),
        moduleLoadData=lambda binary: modules.append(binary) or 1,
        moduleGetFunction=lambda *_: 1,
        funcGetAttribute=lambda *_: 1024,
        launchKernel=lambda function, *rest: launches.append(rest[:3]),
    )
    modules, stream = [], SimpleNamespace(ptr=0, is_capturing=False, synchronize=synchronize)
    cuda = SimpleNamespace(
        runtime=runtime,
        driver=driver,
        get_current_stream=lambda _: stream,
        Event=new_event,
        UnownedMemory=lambda address, size, owner: Array(address).data,
    )
    noted = {"launches": launches, "modules": modules, "events": events, "stream": stream}
    return SimpleNamespace(cuda=cuda, ndarray=Array, asarray=asarray, from_dlpack=from_dlpack, **noted)


def make_for_rocm(target_id, major_version):
    runtime = (cupy := make()).cuda.runtime
    runtime.is_hip, runtime.runtimeGetVersion = True, lambda: major_version * 10**7
    runtime.getDeviceProperties(0).update(gcnArchName=target_id.encode(), warpSize=64, sharedMemPerBlock=65536)
    return cupy
