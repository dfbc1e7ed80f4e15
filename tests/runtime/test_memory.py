import copy
import gc
import operator
import pickle

import numpy as np
import pytest

import okl_py as okl
from tests.support.toolchains import ROOT

ADD = ROOT / "examples/add.okl"


def test_malloc(device):
    values = np.arange(12.0).reshape(3, 4)
    memory = device.malloc(values.T)
    assert (len(memory), memory.dtype, memory.nbytes) == (12, np.float64, 96)
    np.testing.assert_array_equal(memory.to_ndarray(), values.T.ravel())
    np.testing.assert_array_equal(device.malloc(memory[2:5]).to_ndarray(), [8, 1, 5])
    assert device.malloc([1, 2], np.int16).to_ndarray().tobytes() == b"\1\0\2\0"
    assert device.malloc(0, np.float32).to_ndarray().size == 0
    assert (device.malloc(5).nbytes, device.malloc(5).dtype) == (5, None)
    raw = device.malloc(16)
    raw.copy_from(np.arange(2.0))
    typed = device.malloc(raw, "d")
    typed.copy_from([3], offset=1)
    assert typed.to_ndarray().tolist() == [0, 3]


@pytest.mark.parametrize("arguments", [(-1, "f"), (2.5, "f"), (4, object), (4, "nonsense"), (2**60, "d"), ("text",)])
def test_malloc_refuses(device, arguments):
    with pytest.raises(okl.DeviceError):
        device.malloc(*arguments)


def test_slices_are_views_that_kernels_take(device):
    whole = device.malloc(np.arange(30, dtype=np.float32))
    device.buildKernel(ADD, "addVectors")(5, whole[1:], whole[7:][3:], whole[-9:-4])
    expected = np.arange(30.0)
    expected[21:26] = expected[1:6] + expected[10:15]
    np.testing.assert_array_equal(whole.to_ndarray(), expected)
    with pytest.raises(okl.DeviceError, match="step of 1"):
        whole[::2]


def test_copies_with_offsets(device, serial):
    memory, other, host = device.malloc(np.zeros(8, "i")), device.malloc(np.arange(8, dtype="i")), np.full(6, -1, "i")
    memory.copy_from(np.arange(10, 20, dtype="i"), 2, offset=1, source_offset=3)
    memory.copy_from(other, 2, offset=6, source_offset=4)
    other[7:].copy_to(memory, target_offset=4)
    memory.copy_from(serial.malloc(np.array([99], "i")))
    assert memory.to_ndarray().tolist() == [99, 13, 14, 0, 7, 0, 4, 5]
    memory.copy_to(host, 3, offset=1, target_offset=2)
    assert host.tolist() == [-1, -1, 13, 14, 0, -1]
    other.copy_from(other, 7, offset=1)
    assert other.to_ndarray().tolist() == [0, 0, 1, 2, 3, 4, 5, 6]


@pytest.mark.parametrize(
    ("attempt", "message"),
    [
        (lambda m: m.copy_from(np.ones(9, "i")), "9 elements at the offset 0 do not fit in memory of 8"),
        (lambda m: m.copy_from(np.ones(2, "i"), 3), "do not fit in an array of 2"),
        (lambda m: m.copy_from(np.ones(2, "i"), offset=-1), "do not fit"),
        (lambda m: m.copy_from(np.ones(8, "f")), "between int32 and float32"),
        (lambda m: m.copy_to(np.ones(7, "i")), "do not fit in an array of 7"),
        (lambda m: m.copy_to(np.ones(16, "i")[::2]), "C-contiguous"),
        (lambda m: m.copy_from([1, 2.5]), "2.5 is not a value of int32"),
        (lambda m: m.copy_from(None), "None is not a value"),
        (lambda m: m.copy_from([[1], [2, 3]]), "cannot copy from this list"),
        (lambda m: m.copy_from([2**40]), "out of bounds"),
        (lambda m: m.copy_from([1], 1.0), "integers, not 1.0"),
        (lambda m: m.copy_to(np.ones(8, "i"), offset="1"), "integers, not '1'"),
        (pickle.dumps, "cannot be pickled"),
        (lambda m: m[1.5:], "integers, not 1.5"),
        (lambda m: m.device.malloc(m.device.malloc(6), "i"), "not a whole number"),
        (lambda m: m.device.time_between(*[m.device.get_stream()] * 2), "two tags"),
        (lambda m: (m[1:].free(), m.to_ndarray()), "freed"),
    ],
)
def test_a_faulty_copy_is_refused(serial, attempt, message):
    with pytest.raises(okl.DeviceError, match=message):
        attempt(serial.malloc(np.zeros(8, "i")))


@pytest.mark.parametrize("duplicate", [copy.copy, copy.deepcopy])
def test_a_copy_has_memory_of_its_own(device, duplicate):
    original = device.malloc(np.arange(4))
    second = duplicate(original[1:])
    second.copy_from([9])
    assert (original.to_ndarray().tolist(), second.to_ndarray().tolist()) == ([0, 1, 2, 3], [9, 2, 3])


@pytest.mark.filterwarnings("ignore::PendingDeprecationWarning")
def test_subclasses_of_arrays_count_as_their_data(device):
    matrix, masked = np.matrix(np.zeros((2, 2), "f")), np.ma.array(np.zeros(4, "f"), mask=[0, 1, 0, 0])
    device.malloc(np.ones(2, "f")).copy_to(matrix, target_offset=2)
    device.buildKernel(ADD, "addVectors")(4, matrix, matrix, masked)
    assert masked.data.tolist() == [0, 0, 2, 2]


def test_streams_and_tags(device):
    add, a = device.buildKernel(ADD, "addVectors"), device.malloc(np.ones(2**20, np.float32))
    default, stream = device.get_stream(), device.create_stream()
    device.set_stream(stream)
    try:
        assert device.get_stream() == stream != default
        tags = [device.tag_stream()]
        for _ in range(2):
            add(len(a), a, a, a)
            tags.append(device.tag_stream())
        assert 0 < device.time_between(tags[0], tags[1]) < device.time_between(tags[0], tags[2])
        assert (a.to_ndarray() == 4).all()
    finally:
        device.set_stream(None)
    assert device.get_stream() == default
    with pytest.raises(okl.DeviceError, match="does not belong"):
        device.set_stream(okl.Device("Serial").create_stream())


def test_host_memory_is_shared_both_ways(serial):
    array = np.zeros(4)
    serial.wrap_memory(array)[1:].copy_from(np.ones(2))
    assert array.tolist() == [0, 1, 1, 0]
    memory = serial.malloc(array)
    shared = np.from_dlpack(memory[2:])
    shared[1] = 5
    assert memory.to_ndarray().tolist() == [0, 1, 1, 5]
    memory.free()
    del memory
    gc.collect()
    assert shared.tolist() == [1, 5]


def test_truth_and_comparisons_go_by_the_values(device):
    flags, grid = device.array([0, 3]), device.array([[1.0, 2.0], [3.0, 4.0]])
    assert (bool(flags[:1]), bool(flags[1:]), bool(flags[1:].reshape(()))) == (False, True, True)
    for ambiguous in (flags, flags[:0]):
        with pytest.raises(okl.DeviceError, match=r"ambiguous; test `memory is not None`"):
            bool(ambiguous)
    assert flags[:1] == 0 and flags[1:] != 0 and flags[1:] > 2
    for compare in (operator.eq, operator.ne, operator.lt, operator.le, operator.gt, operator.ge):
        on_host = [(each, each) for each in (3, [1, 4], np.array([3.0, 2.0]))]
        for other, expected in [*on_host, (flags, [0, 3]), (flags.share(), [0, 3])]:
            np.testing.assert_array_equal(compare(grid, other), compare(grid.to_ndarray(), expected), strict=True)
        np.testing.assert_array_equal(compare(3, grid), compare(3, grid.to_ndarray()), strict=True)
    assert 4 in grid and 5 not in grid
    assert None not in [grid] and {grid: 1, flags: 2}[flags] == 2


def test_a_write_to_a_copy_of_an_element_is_refused(device):
    bodies = device.zeros(2, [("mass", "f4"), ("at", "f4", 2), ("spin", [("z", "f4")])])
    for body in (bodies[0], next(iter(bodies))):
        with pytest.raises(okl.DeviceError, match=r"would not reach the memory; change a \.copy\(\)"):
            body["mass"] = 5
        for part, index in [("at", 1), ("spin", "z")]:
            with pytest.raises(ValueError, match="read-only"):
                body[part][index] = 5
    body = bodies[0].copy()
    body["mass"], body["at"][1] = 5, 6
    bodies[1] = body
    assert bodies.to_ndarray().view("f4").tolist() == [0, 0, 0, 0, 5, 0, 6, 0]
    assert bodies[1].dtype == bodies.dtype and pickle.loads(pickle.dumps(bodies[1]))["mass"] == 5


def test_a_write_through_asarray_arrives_or_is_refused(device):
    memory = device.zeros(2)
    if device.mode in ("Serial", "OpenMP"):
        np.asarray(memory)[0] = 1
    else:
        with pytest.raises(ValueError, match="read-only"):
            np.asarray(memory)[0] = 1
        memory[0] = 1
    np.array(memory)[1] = 2
    assert memory.to_ndarray().tolist() == [1, 0]
