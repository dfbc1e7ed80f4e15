"""How the runtime runs a kernel's host code: pasted into the binder, or as a generator of launches."""

import tracemalloc

import numpy as np
import pytest

import okl_py as okl
from okl_py.loadable import PrintedLaunch
from okl_py.runtime.kernel import origin


def nest(value, block=4):
    return f"for (int i = 0; i < 8; ++i; @tile({block}, @outer, @inner)) x[i] += {value};"


def build(device, body, first=""):
    return device.buildKernelFromString(f"{first} @kernel void k(const int n, int *x) {{ {body} }}", "k")


def pasted_launches(kernel):
    inline = origin(kernel)[1].loadable.launcher.inline
    return inline and sum(isinstance(line, PrintedLaunch) for line in inline)


def added(kernel, n):
    """What a call adds to each element. The fast path and the general one must agree."""
    fast, general = kernel.device.malloc(np.zeros(8, "i")), np.zeros(8, "i")
    kernel(n, fast)
    kernel(n=n, x=general)
    (value,) = {*fast.to_ndarray(), *general}
    return value


def test_any_number_of_alternative_last_launches_is_pasted_in(serial):
    kernel = build(serial, " else ".join(f"if (n == {n}) {{ {nest(n, block=n)} }}" for n in range(1, 41)))
    assert pasted_launches(kernel) == 40
    assert [added(kernel, n) for n in range(42)] == [*range(41), 0]


@pytest.mark.parametrize(
    ("body", "pasted", "sums"),
    [
        (f"if (n) {{ {nest(1)} return; }} {nest(2)}", 2, [2, 1, 1]),
        (f"int m = 0; for (int j = 0; j < n; ++j) m += 3; {nest('m')}", 1, [0, 3, 6]),
        (f"const int type = (n - 8) / 3, id = type / 2, okl = id; {nest('10 * type + okl')}", 1, [-21, -21, -21]),
        (f"if (n) {{ {nest(1)} }} {nest(2)}", None, [2, 3, 3]),
        (f"for (int j = 0; j < n; ++j) {{ {nest(1)} }}", None, [0, 1, 2]),
        (f"int m = 0; {'for (int j = 0; j < 1; ++j) ' * 19} m += n; {nest('m')}", None, [0, 1, 2]),
    ],
    ids=["early return", "loop before", "Python's names", "two nests", "in a loop", "deep loops"],
)
def test_only_launches_that_come_last_are_pasted_in(serial, body, pasted, sums):
    kernel = build(serial, body)
    assert pasted_launches(kernel) == pasted
    assert [added(kernel, n) for n in range(3)] == sums


def test_a_long_loop_of_launches_holds_none_and_prints_once(serial, capsys):
    body = f'printf("before "); for (int j = 0; j < n; ++j) {{ {nest("j % 3")} }} printf("after");'
    kernel, x = build(serial, body), np.zeros(8, "i")
    tracemalloc.start()
    try:
        kernel(30_000, x)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < 1_500_000
    assert (x == 30_000).all()
    assert capsys.readouterr().out == "before after"


def test_a_fault_at_the_end_of_a_long_loop_stops_every_launch(serial):
    kernel = build(serial, f"for (int j = 0; j <= n; ++j) {{ const int m = 1 / (n - j); {nest('m + 1')} }}")
    with pytest.raises(okl.LaunchError, match="divides by zero"):
        kernel(10_000, x := np.zeros(8, "i"))
    assert not x.any()
