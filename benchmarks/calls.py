"""What a call costs with other libraries' arrays, and what a recording saves."""

import numpy as np

import okl_py as okl
from benchmarks.harness import HERE, Table, check, check_all, race_on_host
from benchmarks.workers import ADD

CALLS = 500


def microseconds(contenders, finish):
    """The least of many short rounds, since the host's time is what counts and anything else only adds to it."""

    def repeated(call):
        def work():
            for _ in range(CALLS):
                call()
            finish()

        return work

    times = race_on_host({name: repeated(call) for name, call in contenders.items()}, rounds=41, pick=min)
    return {name: seconds / CALLS * 1e6 for name, seconds in times.items()}


def table_of(title, times, peer):
    table = Table(title, ["call", "microseconds", f"cost to {peer}"])
    for name, time in times.items():
        table.add(name, time, time / times[peer])
    return table


def numpy_launches(device):
    n, add = 16, device.buildKernel(ADD, "addVectors")
    a, b, out = np.random.default_rng(0).random((3, n), np.float32)
    x, y, z = map(device.wrap_memory, (a, b, out))
    calls = {
        "Memory": lambda: add(n, x, y, z),
        "NumPy arrays": lambda: add(n, a, b, out),
        "NumPy arrays, by keyword": lambda: add(n=n, a=a, b=b, out=out),
    }
    for _ in range(2):  # The first call with NumPy's arrays takes the general path.
        check_all(calls, out, a + b)
    return table_of(f"A launch of vector add on Serial, {device.name}", microseconds(calls, device.finish), "Memory")


def torch_launches(device):
    import torch

    from benchmarks.triton_add import triton_add

    n, add = 1024, device.buildKernel(ADD, "addVectors")
    a, b, out = (torch.rand(n, device="cuda") for _ in range(3))
    x, y, z = map(device.array, (a, b, out))
    launcher = triton_add[(n // 256,)]
    calls = {"Triton": lambda: launcher(n, a, b, out, 256), "okl_py, tensors": lambda: add(n, a, b, out)}
    for name, call in [*calls.items()] * 2:
        out.fill_(99)
        call()
        check(name, out.cpu().numpy(), (a + b).cpu().numpy())
    calls["okl_py, Memory"] = lambda: add(n, x, y, z)
    check_all({"Memory": calls["okl_py, Memory"]}, z.share(), (x.share() + y.share()))
    return table_of(f"A launch of vector add on {device.name}", microseconds(calls, torch.cuda.synchronize), "Triton")


def conjugate_gradients(device, n):
    cg, b = device.buildModule(HERE / "cg.okl"), np.random.default_rng(0).random(n)
    x, r, p, Ap = (device.empty(n) for _ in range(4))
    rr, pAp, next_rr = (device.empty(1) for _ in range(3))

    def iteration():
        cg.apply(n, p, Ap)
        cg.dot(n, p, Ap, pAp)
        cg.axpy(n, 1.0, rr, pAp, p, x)
        cg.axpy(n, -1.0, rr, pAp, Ap, r)
        cg.dot(n, r, r, next_rr)
        cg.direction(n, next_rr, rr, r, p)
        cg.assign(next_rr, rr)

    with device.record() as step:
        iteration()
    calls = {"call by call": iteration, "recorded": step}
    for name, call in calls.items():
        x[:], r[:], p[:], rr[:] = 0, b, b, b @ b
        for _ in range(40):
            call()
        check(name, x.to_ndarray(), np.linalg.solve(4 * np.eye(n) - np.eye(n, k=1) - np.eye(n, k=-1), b))
    title = f"An iteration of conjugate gradients, 7 launches on {n} unknowns, on {device.mode}, {device.name}"
    return table_of(title, microseconds(calls, device.finish), "call by call")


def run(options):
    device = okl.Device("Serial")
    return [numpy_launches(device), conjugate_gradients(device, 64)]


def run_cuda(options):
    device = okl.Device("CUDA")
    return [conjugate_gradients(device, 256), torch_launches(device)]
