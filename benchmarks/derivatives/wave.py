"""The peers of wave7's derived adjoint: two that are written by hand, and the one that Warp derives."""

import time
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path

from benchmarks.harness import check
from okl_py.runtime.derivatives import derive

_GRADIENTS = ("grad_c2", "grad_prev", "grad_u", "grad_next")
ADDING, OVERWRITING, FOR_AN_OPERATOR = "by hand, adding", "by hand, overwriting", "derived for an operator"
PEERS = ADDING, OVERWRITING, FOR_AN_OPERATOR


def peer(forward, props, label):
    """A kernel to time beside `okl.adjoint(forward)`. The last of `PEERS` is what `torch_op` and `jax_call` derive."""
    if label == FOR_AN_OPERATOR:
        return derive(forward, "backward", ("c2", "prev", "u")).kernel
    return forward.device.buildKernel(Path(__file__).with_name("wave7_by_hand.okl"), label.split()[-1], props)


def _from_zeros(fresh):
    values = fresh()
    for name in _GRADIENTS[:-1]:
        values[name][...] = 0
    return values


def checked(forward, props, derived, fresh):
    """Each peer's label, with the kernel and its arguments. `fresh` gives those of `derived`."""
    expected = _from_zeros(fresh)
    derived(**expected)
    for name in PEERS:
        kernel = peer(forward, props, name)
        values = {key: value for key, value in _from_zeros(fresh).items() if key in kernel.dtypes}
        kernel(**values)
        for gradient in _GRADIENTS if name == ADDING else _GRADIENTS[:-1]:
            check(f"{name}'s {gradient}", values[gradient], expected[gradient])
        yield name, (kernel, {key: values[key] for key in kernel.dtypes})


def in_warp(derived, fresh):
    """The least seconds of Warp's forward and adjoint launches on one core, if Warp is installed."""
    if not find_spec("warp"):
        return {}
    expected, values = _from_zeros(fresh), _from_zeros(fresh)
    derived(**expected)
    forward, adjoint = import_module("benchmarks.derivatives.wave_in_warp").launches(values)
    adjoint()
    for gradient in _GRADIENTS[:-1]:
        check(f"Warp's {gradient}", values[gradient], expected[gradient])

    def seconds(launch):
        start = time.thread_time()
        launch()
        return time.thread_time() - start

    return {
        name: min(seconds(each) for _ in range(3)) for name, each in (("Warp, forward", forward), ("Warp", adjoint))
    }
