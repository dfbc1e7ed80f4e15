"""Contests, with hand-made launchers and contenders on a pretended GPU whose clock the tests set."""

import json
import queue
import shutil
import sys
import weakref
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext
from itertools import cycle
from types import SimpleNamespace

import pytest

import okl_py as okl
from okl_py.loadable import ContestEntry, Entry, Launcher, Loadable, Parameter, PrintedLaunch
from okl_py.runtime import cache
from okl_py.runtime.autotune import roster, store
from okl_py.runtime.kernel import Kernel
from tests.support import fake_cupy

SYMBOLS = ["nest", "nest_1", "nest_2", "nest_3"]
SIZE = 1000
ENOUGH = 40
"""So many launches end a contest among these four."""


class Gpu:
    """Contender k takes `speeds[k]` microseconds for each tile. Nothing here can be waited for."""

    def __init__(self):
        self.cupy = cupy = fake_cupy.make()
        self.speeds, self.delays, self.max_threads, self.refuses = [10, 9, 8, 20], cycle([0]), {}, lambda *_: False
        self.is_prompt, self.is_capturing, self.stream = True, False, SimpleNamespace(ptr=7)
        self.clock, self.launches, self.events, self.records = 0, [], weakref.WeakValueDictionary(), []
        gpu = self

        class Event:
            def __init__(self):
                self.ptr, self.has_ended = id(self), False
                gpu.events[self.ptr] = self

            @property
            def done(self):
                assert not gpu.is_capturing
                return self.has_ended

        class Stream:
            """The stream on which a recording makes its graph."""

            def __init__(self, non_blocking):
                self.ptr = 8

            def begin_capture(self):
                self.before, gpu.launches = gpu.launches, []

            def end_capture(self):
                held, gpu.launches = gpu.launches, self.before
                return SimpleNamespace(launch=lambda _: gpu.launches.append(tuple(held)))

        cuda = cupy.cuda
        cuda.Stream = Stream
        cuda.Event, cuda.get_current_stream, cuda.get_elapsed_time = Event, lambda _: self.stream, self._elapsed
        cuda.runtime.eventRecord, cuda.runtime.streamIsCapturing = self._record, lambda _: self.is_capturing
        cuda.driver.launchKernel, cuda.driver.moduleGetFunction = self._launch, lambda _, name: SYMBOLS.index(name)
        cuda.driver.funcGetAttribute = lambda _, contender: self.max_threads.get(contender, 1024)
        cuda.driver.occupancyMaxActiveBlocksPerMultiprocessor = lambda *_: 1

    def _record(self, event, stream):
        assert not self.is_capturing
        self.events[event].time, self.events[event].has_ended = self.clock, self.is_prompt
        self.records.append(stream)

    def _elapsed(self, start, end):
        assert start.done and end.done
        return (end.time - start.time) / 1000

    def _launch(self, contender, tiles, *_):
        if self.refuses(contender, tiles):
            raise self.cupy.cuda.driver.CUDADriverError("out of resources")
        self.clock += self.speeds[contender] * tiles + next(self.delays)
        self.launches.append(contender)

    def catch_up(self):
        for event in self.events.values():
            event.has_ended = True

    def during(self, calls, kernel, *arguments):
        """The contenders that some calls launch."""
        self.launches.clear()
        for _ in range(calls):
            kernel(*arguments)
        return list(self.launches)


@pytest.fixture
def gpu(monkeypatch, empty_cache):
    gpu = Gpu()
    monkeypatch.setitem(sys.modules, "cupy", gpu.cupy)
    monkeypatch.setattr(roster, "search", lambda job, threads: search(job, [1, 2, 3]))
    return gpu


def launcher(names, lines, is_inline=True):
    def printed(line):
        if isinstance(line, str):
            return f"    {line}"
        return "    " * (line.depth + 1) + f"yield {line.symbol!r}, (n, 1, 1), ({line.block[0]}, 1, 1), (n,)"

    source = ["from okl_py.backends import host as okl", f"def k({', '.join(names)}):", *map(printed, lines)]
    return Launcher("\n".join(source), "k", names, lines if is_inline else None)


def launch(depth, symbol, block="32"):
    return PrintedLaunch(depth, symbol, ["n", "1", "1"], [block, "1", "1"], ["n"])


def entry(number):
    return Entry(SYMBOLS[number], ["i"], [0, 4], block=[32, 1, 1])


def search(job, numbers):
    """It stores what it finds as the real one does."""
    listed = []
    for number in numbers:
        own = launcher(["n"], [launch(0, SYMBOLS[number])])
        built = cache.Built(Loadable("k", [], [entry(number)], "", "cu", own), b"code", {})
        listed.append(store.Contender(cache.digest(f"{job.key} {number}"), {"symbol": SYMBOLS[number], "about": ""}))
        cache.store(listed[-1].key, built)
        yield listed[-1], built
    store.store_listing(job.key, store.Listing(listed, is_complete=True))


def build(looped=False, text="", autotune=True):
    """k(n) launches n tiles, and from 100 on holds a contest.

    If looped, k(n, count, block) does so `count` times, and the last launch has that block.
    """

    def nest(depth, block):
        indent, inside = "    " * depth, depth + 1
        return [f"{indent}if n >= 100:", launch(inside, "contest", block), f"{indent}else:", launch(inside, "nest")]

    names, lines = ["n"], ["okl.printf('a')", *nest(0, "32"), "return"]
    if looped:
        names, loop = ["n", "count", "block"], nest(1, "(block if at == count - 1 else 32)")
        lines = ["okl.printf('a')", "for at in range(count):", *loop, "okl.printf('b')", "okl.quotient(1, block)"]
    parameters = [Parameter(name, "int", "i", is_pointer=False) for name in names]
    info = [{"symbol": "nest", "alternatives": [], "contenders": [{"symbol": "nest"}]}]
    contests = [ContestEntry("contest", "nest", launcher(["n"], [launch(0, "nest")]))]
    loadable = Loadable(
        "k", parameters, [entry(0)], "", "cu", launcher(names, lines, not looped), info, contests=contests
    )
    device = okl.Device("CUDA")
    request = device._request(text, "k", {"autotune": autotune}, "k.okl")
    return Kernel(device, request, cache.Built(loadable, b"code", {}))


class Worker:
    """Stands in for the process, and finishes each contender only when the test says so."""

    def __init__(self):
        self.starts, self._orders = 0, queue.Queue()

    def search(self, job, surroundings, must_yield):
        self.starts += 1
        return search(job, self._numbers())

    def _numbers(self):
        while isinstance(order := self._orders.get(timeout=60), int):
            yield order
            self._orders.task_done()
        if order:
            raise order

    def finish(self, *numbers):
        for number in numbers:
            self._orders.put(number)
        self._orders.join()

    def end(self, error=None):
        self._orders.put(error)


@pytest.fixture
def worker(gpu, monkeypatch):
    monkeypatch.setattr(roster, "search_in_worker", (worker := Worker()).search)
    yield worker
    worker.end()


def winners(kernel):
    return {tuple(contest["tiles"]): contest["winner"] for contest in kernel.info[0]["contests"]}


def test_turns_are_taken_in_rounds_and_a_clear_loser_leaves_early(gpu, capsys):
    kernel = build()
    launches = gpu.during(ENOUGH, kernel, SIZE)
    assert [sorted(launches[at : at + 4]) for at in (0, 4, 8)] == [[0, 1, 2, 3]] * 3
    assert [sorted(launches[at : at + 3]) for at in (12, 15, 18, 21)] == [[0, 1, 2]] * 4
    assert launches[24:] == [2] * 16
    (contest,) = kernel.info[0]["contests"]
    assert (contest["tiles"], contest["winner"], contest["variant"]) == ([512, 1023], 2, "nest_2")
    assert contest["seconds_per_tile"][3] == pytest.approx([20e-6] * 2) and contest["gain"] == pytest.approx(1.25)
    assert gpu.records == [gpu.stream.ptr] * 40 and not gpu.events
    assert capsys.readouterr().out == "a" * ENOUGH


@pytest.mark.parametrize(
    ("speeds", "winner"), [([10, 10, 9.95, 9.91], 0), ([10, 10, 9.85, 9.8], 3), ([5, 10, 10, 10], 0), ([0] * 4, 0)]
)
def test_the_nest_as_written_stands_unless_another_is_a_hundredth_faster(gpu, speeds, winner):
    gpu.speeds = speeds
    assert gpu.during(ENOUGH, build(), SIZE)[-1] == winner


def test_only_the_final_decides(gpu):
    """In the heats the nest as written was slow for another reason, such as a clock that had not yet risen."""
    kernel, gpu.speeds = build(), [30, 9, 8, 20]
    gpu.during(12, kernel, SIZE)
    gpu.speeds[0] = 7
    assert gpu.during(ENOUGH, kernel, SIZE)[-1] == 0


def test_contenders_join_as_they_are_ready_and_no_launch_waits(gpu, worker):
    kernel = build(autotune="auto")
    assert gpu.during(5, kernel, 99) == [0] * 5 and kernel.info[0]["contests"] == []
    kernel.finish_tuning()
    assert worker.starts == 0
    assert gpu.during(5, kernel, SIZE) == [0] * 5 and not gpu.records
    worker.finish(1)
    launches = gpu.during(20, kernel, SIZE)
    assert Counter(launches[:6]) == {0: 3, 1: 3} and launches[6:] == [1] * 14
    (contest,) = kernel.info[0]["contests"]
    assert (contest["winner"], contest["variant"], contest["gain"]) == (None, "nest_1", pytest.approx(10 / 9))
    worker.finish(2, 3)
    assert Counter(gpu.during(20, kernel, SIZE)) == {2: 17, 3: 3}
    worker.end()
    kernel.device.finish_tuning()
    assert Counter(gpu.during(20, kernel, SIZE)) == {0: 4, 1: 4, 2: 12}
    assert winners(kernel) == {(512, 1023): 2} and worker.starts == 1


def test_a_search_that_fails_leaves_a_contest_among_those_that_are_ready(gpu, worker):
    kernel = build(autotune="auto")
    kernel(SIZE)
    worker.finish(1)
    worker.end(RuntimeError("anything"))
    kernel.finish_tuning()
    assert gpu.during(ENOUGH, kernel, SIZE)[-1] == 1 and winners(kernel) == {(512, 1023): 1}
    assert gpu.during(ENOUGH, build(), SIZE)[-1] == 2


def test_the_next_run_starts_with_the_winner_and_no_worker(gpu, worker):
    gpu.during(ENOUGH, build(), SIZE)
    gpu.records.clear()
    kernel = build(autotune="auto")
    assert gpu.during(3, kernel, SIZE) == [2] * 3 and not gpu.records
    kernel(2 * SIZE)
    kernel.finish_tuning()
    assert len(set(gpu.during(4, kernel, 2 * SIZE))) == 4 and worker.starts == 0


def test_contenders_that_have_left_the_cache_are_built_again_and_the_verdict_holds(gpu, worker, empty_cache):
    gpu.during(ENOUGH, build(), SIZE)
    gpu.records.clear()
    shutil.rmtree(empty_cache / "kernels-v1")
    kernel = build(autotune="auto")
    assert gpu.during(3, kernel, SIZE) == [0] * 3
    worker.finish(1, 2, 3)
    worker.end()
    kernel.finish_tuning()
    assert gpu.during(3, kernel, SIZE) == [2] * 3 and not gpu.records


def test_a_recording_takes_up_a_later_winner(gpu, worker):
    kernel = build(autotune="auto")
    with kernel.device.record() as step:
        kernel(SIZE)
        kernel(50)
    assert gpu.during(3, step) == [(0, 0)] * 3
    worker.finish(1)
    launches = gpu.during(20, step)
    assert Counter(launches[:12:2]) == {0: 3, 1: 3} and launches[-10:] == [(1, 0)] * 10
    worker.finish(2, 3)
    worker.end()
    kernel.finish_tuning()
    gpu.is_capturing = True
    assert gpu.during(3, step) == [(1, 0)] * 3
    gpu.is_capturing = False
    assert gpu.during(ENOUGH, step)[-10:] == [(2, 0)] * 10 and not step._open_choices


def test_a_profile_names_the_variant_and_its_gain_and_holds_no_contest_up(gpu):
    kernel = build()
    with kernel.device.profile() as profile:
        gpu.during(ENOUGH, kernel, SIZE)
    assert profile.kernels["k"].variants == {"nest_2": pytest.approx(1.25)}
    assert profile.kernels["k"].seconds == pytest.approx(gpu.clock / 1e6)
    assert str(profile).endswith("nest_2 (1.25x)") and winners(kernel) == {(512, 1023): 2}


def test_a_first_launch_is_not_counted(gpu):
    kernel, gpu.speeds = build(), [1, 1, 1000, 0.1]
    gpu.during(4, kernel, SIZE)
    gpu.speeds = [10, 9, 8, 20]
    assert gpu.during(ENOUGH, kernel, SIZE)[-1] == 2


def test_one_lucky_sample_among_gaps_of_the_host_wins_nothing(gpu):
    kernel, gpu.speeds = build(), [10] * 4
    gpu.delays = iter(lambda: 0 if gpu.launches.count(3) == 2 else 1000, None)
    gpu.during(ENOUGH, kernel, SIZE)
    assert min(kernel.info[0]["contests"][0]["seconds_per_tile"][3]) == pytest.approx(10e-6)
    assert winners(kernel) == {(512, 1023): 0}


def test_sizes_share_a_contest_between_powers_of_two(gpu):
    kernel = build()
    for n in [512, 1023, 700] * 10:
        kernel(n)
    gpu.speeds = [10, 9, 8, 2]
    gpu.during(ENOUGH, kernel, 1024)
    assert gpu.during(5, kernel, 99) == [0] * 5
    assert winners(kernel) == {(512, 1023): 2, (1024, 2047): 3}


def test_a_program_that_never_waits_holds_few_events_and_converges(gpu):
    kernel, gpu.is_prompt = build(), False
    assert gpu.during(500, kernel, SIZE)[12:] == [0] * 488
    assert len(gpu.events) == 16
    gpu.catch_up()
    assert gpu.during(500, kernel, SIZE)[12:] == [2] * 488
    assert len(gpu.events) == 24 and winners(kernel) == {(512, 1023): None}
    gpu.catch_up()
    kernel(SIZE)
    assert not gpu.events and winners(kernel) == {(512, 1023): 2}


def test_a_capture_gets_the_best_known_and_no_event(gpu):
    kernel = build()
    for best_known in (0, 2):
        gpu.is_capturing = True
        assert gpu.during(5, kernel, SIZE) == [best_known] * 5
        assert winners(kernel) == {(512, 1023): None}
        gpu.is_capturing = False
        gpu.during(13, kernel, SIZE)
    assert winners(kernel) == {(512, 1023): 2}


def test_events_are_recorded_on_the_stream_of_the_launch(gpu):
    kernel = build()
    kernel.device._driver.stream = SimpleNamespace(ptr=11)
    gpu.during(ENOUGH, kernel, SIZE)
    assert set(gpu.records) == {11}


def test_once_decided_a_call_stays_on_the_fast_path(gpu):
    kernel = build()
    gpu.during(ENOUGH, kernel, SIZE)
    kernel._contested["contest"]._choices = kernel._host_code._checked = None
    assert gpu.during(3, kernel, SIZE) == [2] * 3


@pytest.mark.parametrize("count", [30, 5000])
def test_a_loop_in_host_code_holds_a_whole_contest_and_prints_once(gpu, count, capsys):
    kernel = build(looped=True)
    assert Counter(gpu.during(1, kernel, SIZE, count, 32)) == {0: 7, 1: 7, 2: count - 17, 3: 3}
    assert gpu.during(1, kernel, SIZE, count, 32) == [2] * count
    assert capsys.readouterr().out == "abab"


@pytest.mark.parametrize("calls_before", [0, 5, 30])
@pytest.mark.parametrize(("block", "message"), [(0, "divides by zero"), (2048, "this device allows 1024")])
def test_a_refused_call_launches_nothing_and_costs_no_turn(gpu, calls_before, block, message):
    kernel = build(looped=True)
    gpu.during(calls_before, kernel, SIZE, 1, 32)
    for _ in range(7):
        with pytest.raises(okl.LaunchError, match=message) as caught:
            kernel(SIZE, 3, block)
    assert type(caught.value) is okl.LaunchError and len(gpu.launches) == calls_before
    for _ in range(30 - calls_before):
        kernel(SIZE, 1, 32)
    assert Counter(gpu.launches) == {0: 7, 1: 7, 2: 13, 3: 3}


@pytest.mark.parametrize("by", ["check", "launch"])
@pytest.mark.parametrize(("refused", "winner"), [({2}, 1), ({1, 2}, 0), ({1, 2, 3}, 0)])
@pytest.mark.parametrize("arguments", [(SIZE,), (SIZE, 3, 32)])
def test_a_contender_that_the_device_refuses_is_dropped(gpu, by, refused, winner, arguments):
    if by == "check":
        gpu.max_threads = dict.fromkeys(refused, 16)
    else:
        gpu.refuses = lambda contender, tiles: contender in refused
    kernel = build(looped=len(arguments) > 1)
    launches = gpu.during(ENOUGH, kernel, *arguments)
    assert len(launches) == ENOUGH * len(arguments) and launches[-1] == winner
    assert set(kernel.info[0]["contests"][0]["seconds_per_tile"]) == {0, 1, 2, 3} - refused


@pytest.mark.parametrize("arguments", [(SIZE,), (SIZE, 3, 32)])
def test_a_winner_that_is_refused_a_larger_grid_gives_way(gpu, arguments, capsys):
    kernel, gpu.refuses = build(looped=len(arguments) > 1), lambda contender, tiles: contender == 2 and tiles > 900
    assert gpu.during(ENOUGH, kernel, 900, *arguments[1:])[-1] == 2
    capsys.readouterr()
    assert len(launches := gpu.during(10, kernel, *arguments)) == 10 * len(arguments) and launches[-1] == 1
    assert capsys.readouterr().out.count("a") == 10


def test_a_winner_that_is_refused_in_the_middle_of_a_call_repeats_no_launch(gpu):
    kernel = build(looped=True)
    gpu.during(ENOUGH, kernel, SIZE, 1, 32)
    gpu.refuses = lambda contender, tiles: contender == 2 and len(gpu.launches) >= 3
    launches = gpu.during(1, kernel, SIZE, 5, 32)
    assert launches[:3] == [2, 2, 2] and len(launches) == 5 and 2 not in launches[3:]


def test_the_nest_as_written_is_never_dropped(gpu):
    kernel, gpu.refuses = build(), lambda *_: True
    with pytest.raises(okl.LaunchError, match="kernel 'k': the driver refused"):
        kernel(SIZE)


def test_threads_share_a_contest(gpu):
    kernel, interval = build(), sys.getswitchinterval()
    sys.setswitchinterval(1e-6)
    try:
        with ThreadPoolExecutor(4) as pool:
            list(pool.map(kernel, [128, 256, 512, 1024] * 200))
    finally:
        sys.setswitchinterval(interval)
    assert len(gpu.launches) == 800
    assert len(found := winners(kernel)) == 4 and None not in found.values()


def test_a_winner_is_remembered_for_its_device_build_and_size(gpu):
    gpu.during(ENOUGH, build(), SIZE)
    gpu.records.clear()
    assert gpu.during(4, build(), 600) == [2] * 4 and not gpu.records
    assert len(set(gpu.during(4, build(), 2000))) == 4
    assert len(set(gpu.during(4, build(text="other code"), SIZE))) == 4
    gpu.cupy.cuda.runtime.getDeviceProperties(0)["multiProcessorCount"] = 4
    assert len(set(gpu.during(4, build(), SIZE))) == 4


@pytest.mark.parametrize(
    "damage",
    [
        lambda text: text[:40],
        lambda text: "[]",
        lambda text: json.dumps(json.loads(text) | {"times": {"0": [1.0] * 5, "7": [0.1] * 5}}),
    ],
)
def test_a_damaged_record_is_made_again(gpu, empty_cache, damage):
    gpu.during(ENOUGH, build(), SIZE)
    (path,) = empty_cache.glob("autotune-v1/*")
    path.write_text(damage(path.read_text()))
    assert len(set(gpu.during(ENOUGH, build(), SIZE))) == 4
    assert gpu.during(4, build(), SIZE) == [2] * 4


def test_a_cache_that_cannot_be_written_is_done_without(gpu, empty_cache):
    empty_cache.write_text("")
    assert gpu.during(ENOUGH, build(), SIZE)[24:] == [2] * 16


def test_a_search_that_another_process_holds_for_ever_is_taken_over(gpu, worker, monkeypatch):
    monkeypatch.setattr(roster, "claim", lambda name, wait: nullcontext(False))
    monkeypatch.setattr(roster, "PATIENCE_SECONDS", 0.01)
    kernel = build(autotune="auto")
    kernel(SIZE)
    worker.finish(1, 2, 3)
    worker.end()
    kernel.finish_tuning()
    assert gpu.during(ENOUGH, kernel, SIZE)[-1] == 2
