"""Whole files, signatures, and NumPy's arrays on the fast path."""

import inspect
import pickle
import pydoc

import numpy as np
import pytest

import okl_py as okl
from okl_py.runtime.drivers import programs
from tests.conftest import CUPY_MODES
from tests.support import toolchains

SOLVER = toolchains.ROOT / "tests/support/solver.okl"


@pytest.fixture
def module(serial):
    return serial.buildModule(SOLVER)


@pytest.mark.parametrize("mode", ["Serial", "OpenCL", "Check", *CUPY_MODES])
def test_a_modules_kernels_run(mode):
    module = toolchains.device(mode).buildModule(SOLVER, {"specialize": mode == "OpenCL"})
    x, y, total = np.arange(5, dtype="f"), np.zeros(5, "f"), np.zeros(1, "f")
    module.twice(5, x, lambda_=y)
    module["axpy"](5, 2, x, y)
    module.count(5, y, total)
    assert (list(module), y.tolist(), total[0]) == (["axpy", "twice", "count"], [8, 10, 12, 14, 16], 60)


def test_a_module_is_compiled_once(serial, empty_cache, monkeypatch):
    runs, compile = [], programs.compile
    monkeypatch.setattr(programs, "compile", lambda *arguments: runs.append(1) or compile(*arguments))
    serial.buildModule(SOLVER)
    module = pickle.loads(pickle.dumps(serial.buildModule(SOLVER)))
    module.axpy(1, 2, y := np.ones(1, "f"), y)
    assert (len(runs), y[0]) == (1, 3)


def test_faults_of_a_module(serial, module):
    with pytest.raises(AttributeError, match="no kernel named 'axpi'; did you mean 'axpy'"):
        _ = module.axpi
    with pytest.raises(okl.TranslationError, match="has no @kernel"):
        serial.buildModuleFromString("int f() { return 1; }")
    with pytest.raises(okl.TranslationError, match="one at a time"):
        serial.buildModuleFromString("", {"okl/enabled": False})


def test_a_kernel_describes_itself(module):
    assert str(inspect.signature(module.twice)) == "(n: int, x: 'float *', lambda_: 'float *') -> None"
    module.axpy(0, 1, None, None)  # Its class changes at the first call.
    assert "y += alpha x" in pydoc.render_doc(module.axpy)
    assert module.twice.__doc__.split("\n\n")[:2] == [
        "twice(n, x, lambda_)",
        "Two nests: doubles x, and then\n  copies it backwards.",
    ]
    assert module.count.__doc__.splitlines()[2:] == [
        "Parameters:",
        "    n: int",
        "    unchanged: float *",
        "    total: float *, written",
    ]


def test_a_define_may_be_a_dtype(serial):
    names = ["?", "i1", "u1", "i2", "u2", "i4", "u4", "i8", "u8", "f4", "f8"]
    defines = {f"T{name}".replace("?", ""): np.dtype(name) for name in names} | {"C": np.float32, "P": float}
    source = f"""@kernel void k({", ".join(f"{name} *p{name}" for name in defines)}) {{
      for (int i = 0; i < 1; ++i; @tile(1, @outer, @inner)) pP[i] = 1; }}"""
    kernel = serial.buildKernelFromString(source, "k", {"defines": defines})
    assert list(kernel.dtypes.values()) == list(map(np.dtype, defines.values()))
    for dtype in (np.dtype(">f4"), np.dtype("i4,i4"), str, np.floating):
        with pytest.raises(okl.TranslationError, match="for which C has no type"):
            serial.buildKernelFromString(source, "k", {"defines": {"T": dtype}})


def test_devices_of_one_cpu_mode_share_memory(module):
    memory = okl.Device("Serial").array(np.ones(3, "f"))
    module.axpy(3, 1, memory, memory)
    assert memory.to_ndarray().tolist() == [2, 2, 2]


def general_calls(kernel, monkeypatch):
    """A list that grows whenever a call takes the general path."""
    calls, call = [], kernel._call
    monkeypatch.setattr(kernel, "_call", lambda arguments: calls.append(1) or call(arguments))
    return calls


def test_numpy_arrays_take_the_fast_path(serial, module, monkeypatch):
    slow, (x, y, z) = general_calls(module.axpy, monkeypatch), np.ones((3, 4), "f")
    x.flags.writeable = False
    module.axpy(4, 1, x, y)
    module.axpy(3, 1, x, y[1:])
    module.axpy(4, 1, y, y)
    module.axpy(4, 1, serial.array(y), z)
    module.axpy(n=1, y=z, x=x, alpha=10)
    assert (z.tolist(), len(slow)) == ([15, 7, 7, 7], 1)


def read_only(array):
    array.flags.writeable = False
    return array


@pytest.mark.parametrize(
    ("arrays", "message"),
    [
        (lambda y: (y[1:], y[:-1]), "overlap"),
        (lambda y: (y[:-1], y[1:]), "overlap"),
        (lambda y: (y[:4], y[3:]), "overlap"),
        (lambda y: (y, y), "@restrict"),
        (lambda y: (y.copy(), y[::2]), "numpy.ascontiguousarray"),
        (lambda y: (y.astype("d"), y), r"astype\(numpy.float32\)"),
        (lambda y: (y.astype(">f4"), y), "dtype >f4"),
        (lambda y: (read_only(y.copy()), y), "read-only"),
        (lambda y: (np.zeros(33, "u1")[1:].view("f"), y), "not aligned"),
    ],
)
def test_the_fast_path_refuses_what_the_general_one_does(module, arrays, message):
    module.twice(4, *np.ones((2, 4), "f"))
    with pytest.raises(okl.LaunchError, match=message):
        module.twice(3, *arrays(y := np.ones(8, "f")))
    assert (y == 1).all()
