"""Memory with a shape behaves as NumPy's arrays do."""

import copy

import numpy as np
import pytest

import okl_py as okl
from tests.conftest import CUPY_MODES
from tests.support import toolchains

VALUES = np.arange(24, dtype=np.float32).reshape(2, 3, 4)
S = np.s_


@pytest.fixture(params=["Serial", "OpenCL", *CUPY_MODES])
def device(request):
    """The CPU modes assign through NumPy, and the others by a kernel."""
    return toolchains.device(request.param)


def same(memory, expected):
    np.testing.assert_array_equal(memory.to_ndarray(), expected, strict=True)


def test_the_shape_is_kept(device):
    memory = device.array(VALUES.T)
    assert (memory.shape, memory.ndim, memory.size, len(memory)) == ((4, 3, 2), 3, 24, 4)
    for each in (memory, copy.copy(memory), device.array(memory)):
        same(each, VALUES.T)
    assert np.asarray(memory).shape == memory.share().shape == (4, 3, 2)
    same(device.malloc(memory), VALUES.T.ravel())
    same(memory.reshape(-1, 8), VALUES.T.reshape(3, 8))
    same(device.zeros((2, 0, 3), "f"), np.zeros((2, 0, 3), "f"))
    same(device.zeros((5, 7), "f"), np.zeros((5, 7), "f"))
    assert (device.empty(3).shape, device.empty(3).dtype) == ((3,), np.float64)
    assert device.array(2.5).shape == () and device.array([[7]], "i").item() == 7


def test_dlpack_keeps_the_shape_and_wrapping_stays_flat(serial):
    memory = serial.array(VALUES)
    np.from_dlpack(memory[1])[2, 3] = -1
    assert memory[1, 2, 3] == -1
    assert serial.wrap_memory(VALUES).shape == (24,)


@pytest.mark.parametrize(
    "index", [1, S[-1, 1:], S[1:, ...], S[0, 2, 1:3], S[None, 1], S[0:0], S[1, 2, 3], S[1, 1:2, ::1]]
)
def test_a_view(serial, index):
    found = serial.array(VALUES)[index]
    np.testing.assert_array_equal(found, VALUES[index], strict=True)
    assert isinstance(found, okl.Memory) == isinstance(VALUES[index], np.ndarray)


def test_assignments(device):
    memory, expected = device.array(VALUES), VALUES.copy()
    for index, value in [
        (S[:, :, 0], 5),
        (S[1, 2, 3], np.float64(0.1)),
        (S[0], VALUES[1]),
        (S[:, ::-2], [1, 2, 3, 4]),
        (S[..., 1:3], VALUES[:, :, :1]),
        (S[1, 0], VALUES[:1, :1, ::-1][0]),
        (S[:, 3:], 9),
    ]:
        memory[index] = expected[index] = value
        same(memory, expected)
    memory[:, ::-1] = memory
    memory[0, :, 2] = toolchains.device("OpenMP").array(VALUES[0, 0, :3])
    expected = expected[:, ::-1].copy()
    expected[0, :, 2] = VALUES[0, 0, :3]
    same(memory, expected)
    memory[1, 1:] = memory[1, :2]
    np.testing.assert_array_equal(memory[1, 1:], expected[1, :2])
    memory[1].fill(-2)
    assert [row[0, 0] for row in memory] == [expected[0, 0, 0], -2]


@pytest.mark.parametrize(("dtype", "value"), [("?", True), ("c16", 1 + 2j), ("i2,f4", (3, 0.5))])
def test_fill_takes_any_dtype(device, dtype, value):
    memory, expected = device.zeros(5, dtype), np.zeros(5, dtype)
    memory[1:4].fill(value)
    expected[1:4] = value
    same(memory, expected)


@pytest.mark.parametrize(
    ("attempt", "message"),
    [
        (lambda m: m[:, 0], "consecutive elements"),
        (lambda m: m[2], "out of bounds"),
        (lambda m: m[0, 0, 0], "too many indices"),
        (lambda m: m[[0, 1]], "not by this list"),
        (lambda m: m[True], "not by this bool"),
        (lambda m: m.reshape(4, -1), r"cannot take the shape \(4, -1\)"),
        (lambda m: m.item(), "one element, not 6"),
        (lambda m: m.fill(0.5), "0.5 is not a value of int32"),
        (lambda m: m.device.zeros(2, "V2").fill(1.5), "1.5 is not a value of bfloat16"),
        (lambda m: m.fill([1, 2, 3]), "takes one value"),
        (lambda m: m.__setitem__(0, [1, 2]), r"shape \(2,\) to memory of the shape \(3,\)"),
        (lambda m: m.__setitem__(0, np.ones(3)), "float64 to memory of int32"),
        (lambda m: m.__setitem__(0, m.device.zeros(3, "f")), "float32 to memory of int32"),
        (lambda m: m.device.zeros((2, -1)), "cannot allocate 2 x -1"),
        (lambda m: m.device.zeros(2.0), "integers, not 2.0"),
        (lambda m: m.device.zeros(2, "nonsense"), "not a dtype"),
    ],
)
def test_a_fault_changes_nothing(serial, attempt, message):
    memory = serial.array(np.ones((2, 3), "i"))
    with pytest.raises(okl.DeviceError, match=message):
        attempt(memory)
    same(memory, np.ones((2, 3), "i"))


def test_calls_that_do_less_than_they_seem_to_name_the_right_one(serial):
    with pytest.warns(okl.OklWarning, match=r"call zeros\(\(1000, 1000\)\)"):
        memory = serial.malloc((1000, 1000), np.float32)
    with pytest.warns(okl.OklWarning, match=r"call fill\(0.0\)"):
        memory.copy_from(0.0)
    assert memory.to_ndarray().tolist() == [0, 1000]
    memory.copy_from(3.0, offset=1)
    memory[:1].copy_from(2.0)
    assert memory.to_ndarray().tolist() == [2, 3]
