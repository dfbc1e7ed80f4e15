"""Contests inside a program: who builds the contenders, which of them wins, and what the next run starts with."""

import fcntl
import os
import platform
import re
import shlex
import shutil
import signal
import subprocess
import time
from collections import Counter
from pathlib import Path

import pytest

from okl_py.machine import code_objects
from okl_py.occa.fields import packed, unpacked
from tests.occa.conftest import Program, arrays
from tests.occa.test_cache import NO_PYTHON, exported
from tests.support import toolchains

pytestmark = pytest.mark.long

# Host code hands the nest a struct, an array and a pointer of its own, all of which a contender must get too.
SMOOTH = """#include "weight.h"
typedef struct { double scale; } Factor;

@kernel void smooth(const int rows, const Factor factor, @restrict const double *x, @restrict double *y) {
  const double ends[2] = {rows, WEIGHT};
  for (int row = 0; row < rows; ++row; @outer) {
    for (int i = 0; i < 8; ++i; @inner) {
      double sum = ends[i % 2];
      for (int j = 0; j < 8; ++j) sum += x[8 * row + j] / (i + j + 1);
      y[8 * row + i] = factor.scale * sum;
    }
  }
}"""
FEW = "coarsen: 1, prefetch: false, pad: 0, post_updates: false, tensor_cores: false, min_blocks: 0"
"""With these steps off, a search is short."""
CALL = "1000 0.3 [8000] [8000] smooth()"
CONTEST = "occa/cache/*/okl-contest*"
UNTIL_SETTLED = f"until:{CONTEST}/verdict-* {CALL}"
AS_WRITTEN = "_occa_smooth_0"
# Each start of Python leaves its process's ID. A worker only notes its priority, lest a busy machine starve it.
SITE = """import os
print(os.getpid(), file=open("starts", "a"))
os.setpriority = lambda *_: None
os.sched_setscheduler = lambda _, policy, __: print(policy, file=open("policy", "w"))
"""


def prepared(program, autotune=None):
    """The settings for a run."""
    program.write(SMOOTH)
    program.write("#define WEIGHT 0.7", "weight.h")
    (program.folder / "site").mkdir(exist_ok=True)
    program.write(SITE, "site/sitecustomize.py")
    settings = exported(program, "--strict", "-k", FEW, *(["-k", f"autotune: {autotune}"] if autotune else []))
    settings["PYTHONPATH"] = os.pathsep.join(filter(None, [str(program.folder / "site"), os.environ.get("PYTHONPATH")]))
    own = {"OCCA_CACHE_DIR": "occa", "OCCA_INCLUDE_PATH": "", "TMPDIR": ""}
    return settings | {name: str(program.folder / path) for name, path in own.items()} | {"OKL_AUTOTUNE": ""}


def pythons(program):
    starts = program.folder / "starts"
    return list(map(int, starts.read_text().split())) if starts.exists() else []


def listing(program):
    """Whether the search has ended, and the symbol of each contender."""
    paths = list(program.folder.glob(f"{CONTEST}/listing"))
    is_complete, *contenders = unpacked(paths[0].read_bytes()) if paths else [b""]
    return bool(is_complete), [label.decode().split("\t")[-1] for label in contenders[1::2]]


def verdicts(program):
    return list(program.folder.glob(f"{CONTEST}/verdict-*"))


def launched(result):
    return re.findall(r"(?m)^(?:CUDA|HIP) (\w+) grid", result.stdout)


def wait_until(condition):
    deadline = time.monotonic() + 100
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


def is_running(process):
    try:
        return Path(f"/proc/{process}/stat").read_text().rpartition(") ")[2][0] != "Z"
    except OSError:
        return False


def test_ranks_share_one_worker_and_a_settled_start_needs_no_python(program):
    settings = prepared(program)
    expected = arrays(program.alone(CALL, env=settings))
    assert (len(pythons(program)), listing(program)) == (1, (False, [])), "a nest that is not hot gets no search"

    rank = shlex.join(map(str, program.command(UNTIL_SETTLED)))
    ranks = program.start("sh", "-c", " & ".join(f"{rank} > rank{at}" for at in range(3)) + " & wait", env=settings)
    for at in range(3):
        assert arrays(subprocess.CompletedProcess("", 0, (program.folder / f"rank{at}").read_text())) == expected
    is_complete, contenders = listing(program)
    assert (ranks.stderr, len(pythons(program)), is_complete, len(contenders) > 1) == ("", 2, True, True)
    wait_until(lambda: not any(map(is_running, pythons(program))))

    settled = program.alone(f"x100 {CALL}", env=settings | NO_PYTHON | {"OKL_RUN_PROFILE": "1"})
    assert arrays(settled) == expected
    assert re.findall(r"(?m)^ *(\d+) .* smooth ", settled.stderr) == ["100"], "only the winner runs"


def test_autotune_true_fills_the_cache_and_every_contender_gives_the_same_bits(program):
    settings = prepared(program, "true")
    expected = arrays(program.alone(CALL, env=settings | {"OKL_RUN_AUTOTUNE": "Serial=false"}))
    program.alone("1 0.3 [8] [8] smooth()", env=settings)
    is_complete, contenders = listing(program)
    assert is_complete and contenders
    by_variable = {"OKL_RUN_AUTOTUNE": "", "OKL_AUTOTUNE": "true", "OKL_RUN_PROFILE": "1"}
    result = program.alone(" ".join([CALL] * 3 * (1 + len(contenders))), env=settings | NO_PYTHON | by_variable)
    assert arrays(result) == expected * 3 * (1 + len(contenders))
    assert re.findall(r"(?m)^ *(\d+) .* smooth ", result.stderr) == ["3"] * (1 + len(contenders))


@pytest.mark.parametrize(
    ("mode", "flags", "has_contest"),
    [
        ("Serial", [], True),
        ("OpenMP", [], True),
        ("Serial", ["-k", "autotune: false"], False),
        ("Serial", ["--check", "-k", "autotune: true"], False),
    ],
)
def test_a_cpu_holds_contests_by_default_but_not_under_check(stand_in, mode, flags, has_contest):
    prepared(stand_in)
    stand_in.run("1 0.3 [8] [8] smooth()", "--strict", *flags, mode=mode, env={"OKL_AUTOTUNE": ""})
    (entry,) = stand_in.entries()
    assert ("okl_driver.contest" in (entry / "source.cpp").read_text()) == has_contest


SOURCE_KEEPING_COMPILER = """#!/bin/sh
for word; do case $word in *-host.cpp) cat "$word" >> contenders;; esac; done
exec "$@"
"""


@pytest.mark.skipif(platform.machine() != "x86_64", reason="the flags are for x86")
@pytest.mark.parametrize(("flags", "widest_bytes"), [("", 16), ("-march=haswell", 32), ("-march=skylake-avx512", 64)])
def test_contenders_have_the_vectors_that_the_programs_flags_allow(stand_in, flags, widest_bytes):
    """They are built before the launch, which may fail if this processor lacks those vectors."""
    settings = prepared(stand_in, "true")
    stand_in.write(SOURCE_KEEPING_COMPILER, "keep")
    (stand_in.folder / "keep").chmod(0o755)
    words = [f"compiler_flags=-wrapper ./keep {flags}", "0", "0.3", "[8]", "[8]", "smooth()"]
    stand_in.start(*stand_in.command(""), *words, env=settings, check=False)
    sizes = re.findall(r"vector_size\((\d+)\)", (stand_in.folder / "contenders").read_text())
    assert listing(stand_in)[0] and max(map(int, sizes)) == widest_bytes


def test_a_worker_that_gets_no_idle_core_is_replaced_once_its_nest_has_run_for_long(stand_in):
    settings = prepared(stand_in)
    stand_in.write(f"{SITE}import time\nos.setpriority = lambda *_: time.sleep(600)", "site/sitecustomize.py")
    large = "100000 0.3 [800000] [800000] smooth()"
    stand_in.alone(f"until:{CONTEST}/verdict-* {large}", env=settings, timeout=200)
    assert (listing(stand_in)[0], len(pythons(stand_in))) == (True, 3)
    wait_until(lambda: not any(map(is_running, pythons(stand_in))))


def test_the_programs_own_property_counts_unless_the_user_overrides_it(stand_in):
    settings = prepared(stand_in)
    refused = stand_in.alone(f"autotune=often {CALL}", env=settings, check=False)
    assert (refused.returncode, "'autotune' must be" in refused.stderr) == (1, True)
    for more, contests in [({"OKL_RUN_AUTOTUNE": "Serial=false"}, 0), ({"OKL_AUTOTUNE": "0"}, 1)]:
        stand_in.alone(f"autotune=background {CALL}", env=settings | more)
        assert sum("okl_driver.contest" in (each / "source.cpp").read_text() for each in stand_in.entries()) == contests


HANGING_COMPILER = """#!/bin/sh
# Once there is a contender, the next run of the compiler says so and hangs.
if [ -n "$HANG" ] && ls occa/cache/*/okl-contest*/listing; then echo $$ > pid; mv pid hung; exec sleep 100; fi
exec "$@"
"""


@pytest.mark.parametrize("end", ["exit", "exit with a child", "killed program", "killed worker"])
def test_a_search_that_is_cut_short_keeps_what_it_had(stand_in, end):
    settings = prepared(stand_in, "'background'")
    stand_in.write(HANGING_COMPILER, "hang")
    (stand_in.folder / "hang").chmod(0o755)

    def command(words):
        return [*map(str, stand_in.command("")), "compiler_flags=-wrapper ./hang", *words.split()]

    words = f"until:end {CALL}" + (" fork" if end == "exit with a child" else "")
    options = {"cwd": stand_in.folder, "stdin": subprocess.PIPE, "stdout": subprocess.DEVNULL}
    with subprocess.Popen(command(words), env=os.environ | settings | {"HANG": "1"}, **options) as first:
        try:
            wait_until((stand_in.folder / "hung").exists)
            worker, compiler = pythons(stand_in)[-1], int((stand_in.folder / "hung").read_text())
            assert int((stand_in.folder / "policy").read_text()) == os.SCHED_IDLE
            if end == "killed worker":
                os.killpg(worker, signal.SIGKILL)
                wait_until(lambda: not is_running(worker))
            first.kill() if end == "killed program" else stand_in.write("", "end")
            assert first.wait(100) == (-signal.SIGKILL if end == "killed program" else 0)
            wait_until(lambda: not is_running(worker) and not is_running(compiler))
        finally:
            first.kill()
    assert end == "killed worker" or not list(stand_in.folder.glob("okl-worker-*"))
    (kept,) = stand_in.folder.glob(f"{CONTEST}/*.host")
    assert (listing(stand_in), verdicts(stand_in)) == ((False, [f"{AS_WRITTEN}_tuned"]), [])
    if end == "exit":
        before = kept.stat().st_ino
        stand_in.start(*command(UNTIL_SETTLED), env=settings)
        assert (listing(stand_in)[0], kept.stat().st_ino) == (True, before)


def test_a_search_waits_for_the_claim_of_the_whole_cache(stand_in):
    settings = prepared(stand_in, "'background'")
    stand_in.alone(CALL, env=settings)
    with (stand_in.folder / "occa/cache/okl-lock").open("w") as lock:
        fcntl.lockf(lock, fcntl.LOCK_EX)
        command = list(map(str, stand_in.command(UNTIL_SETTLED)))
        with subprocess.Popen(
            command, cwd=stand_in.folder, env=os.environ | settings, stdout=subprocess.DEVNULL
        ) as rank:
            try:
                wait_until(lambda: len(os.listdir(f"/proc/{rank.pid}/task")) > 1)
                time.sleep(0.5)
                assert len(pythons(stand_in)) == 1
                lock.close()
                assert rank.wait(100) == 0
            finally:
                rank.kill()


OBSTACLES = {
    "no Python": "cannot get an answer",
    "read-only": "",
    "another compiler": "its math library may differ",
    "a changed header": "includes has changed",
}


@pytest.mark.parametrize("obstacle", OBSTACLES)
def test_a_program_runs_where_no_contender_can_be_built(stand_in, obstacle):
    settings = prepared(stand_in, "true")
    expected = arrays(stand_in.alone(CALL, env=settings | {"OKL_RUN_AUTOTUNE": "Serial=background"}))
    (entry,), as_a_user = stand_in.entries(), []
    if obstacle == "no Python":
        settings |= NO_PYTHON
    elif obstacle == "read-only":
        entry.chmod(0o555)
        as_a_user = [] if os.getuid() else [toolchains.program("setpriv"), "--bounding-set=-dac_override"]
    elif obstacle == "another compiler":
        (entry / "binary").write_bytes((entry / "binary").read_bytes() + b"\0GCC: (of old) 4.8\0")
    else:
        stand_in.write("open('weight.h', 'w').write('#define WEIGHT 9')", "site/sitecustomize.py")
    result = stand_in.start(*as_a_user, *stand_in.command(f"x100 {CALL}"), env=settings)
    assert (arrays(result), result.stderr, listing(stand_in)) == (expected, "", (False, []))
    assert OBSTACLES[obstacle] in "".join(note.read_text() for note in entry.glob("okl-search-problem"))


# On a GPU: the compilers are real, and the driver is pretended, with a clock that each test sets.

ON_GPU = "100000 0.3 [1] [1] smooth()"


@pytest.fixture(scope="module")
def searched_on_cuda(stand_in_build, tmp_path_factory):
    program = Program(stand_in_build / "program", tmp_path_factory.mktemp("cuda"))
    compiler = f"{toolchains.program('nvcc')} -arch=sm_90 -cubin -x cu"
    settings = prepared(program) | {"STAND_IN_COMPILER": compiler}
    words = f"until:{CONTEST}/verdict-* {ON_GPU}"
    first = launched(program.alone(words, mode="CUDA", env=settings | {"STAND_IN_TIMES": "*=1000"}))
    assert {*first} == {AS_WRITTEN, *listing(program)[1]}, "CUDA measures by default"
    return program, settings | NO_PYTHON | {"OKL_AUTOTUNE": "true"}  # With this, a contest begins at once.


@pytest.fixture
def on_cuda(searched_on_cuda):
    """A function that gives the launches of a run, with no verdict stored before the first; and the contenders."""
    program, settings = searched_on_cuda
    for verdict in verdicts(program):
        verdict.unlink()

    def run(times, words=f"x200 {ON_GPU}", **more):
        text = " ".join(f"{symbol}={microseconds}" for symbol, microseconds in times.items())
        run.result = program.alone(words, mode="CUDA", env=settings | {"STAND_IN_TIMES": f"{text} *=1000"} | more)
        return launched(run.result)

    return run, listing(program)[1]


REVERSE = """@kernel void reverse(const int rows, double *y) {
  for (int row = 0; row < rows; ++row; @outer) {
    @shared double s[224];
    for (int i = 0; i < 224; ++i; @inner) s[i] = y[224 * row + i];
    for (int i = 0; i < 224; ++i; @inner) y[224 * row + i] = s[223 - i];
  }
}"""


def test_hip_measures_by_default_among_contenders_for_the_target_that_occa_chose(stand_in):
    compiler = f"HIP_PLATFORM=amd {toolchains.program('hipcc')} --genco --offload-arch=gfx90a:xnack- -x hip"
    settings = prepared(stand_in) | {"STAND_IN_COMPILER": compiler, "STAND_IN_TIMES": "*=1000"}
    stand_in.write(REVERSE)
    result = stand_in.alone(f"until:{CONTEST}/verdict-* 100000 [1] reverse()", mode="HIP", env=settings)
    assert {*launched(result)} == {"_occa_reverse_0", *listing(stand_in)[1]}
    records = [code_objects.metadata(path.read_bytes()) for path in stand_in.folder.glob(f"{CONTEST}/*.device")]
    blocks = {kernel[".max_flat_workgroup_size"] for record in records for kernel in record["amdhsa.kernels"]}
    assert 448 in blocks, "224 threads fill warps of 32, so only those of 64 call for packing"


def test_the_fastest_wins_and_the_next_run_starts_with_it(on_cuda):
    run, (close, fastest, *slow) = on_cuda
    launches = run({fastest: 500, close: 550})
    turns = Counter(launches[: max(at for at, symbol in enumerate(launches) if symbol != fastest) + 1])
    assert (len(launches), launches[-100:]) == (200, [fastest] * 100), "no launch is repeated"
    assert (turns[close], [turns[symbol] for symbol in slow]) == (7, [3] * len(slow))

    assert run({}, STAND_IN_PARAMETERS="i", OKL_RUN_PROFILE="1") == [fastest] * 200
    assert "stream current: 100000" in run.result.stdout
    assert re.search(r"(?m)^ *200 .*smooth.*(pack.*2\.00|2\.00.*pack)", run.result.stderr)
    run({}, STAND_IN_COUNTS="1")
    assert "made 0 recorded 0 awaited 0" in run.result.stdout


def test_by_default_a_contest_leaves_alone_a_program_that_is_timing_the_kernel(on_cuda):
    run, (first, *_) = on_cuda
    assert run({first: 500}, f"x200 {ON_GPU} renew", OKL_AUTOTUNE="", STAND_IN_UNLOADS="1") == [AS_WRITTEN] * 200
    assert "unload contender" not in run.result.stdout, "none was loaded"
    assert first in run({first: 500}, f"until:{CONTEST}/verdict-* {ON_GPU}", OKL_AUTOTUNE="")
    assert run({}, OKL_AUTOTUNE="") == [first] * 200, "a verdict holds from the first launch on"


@pytest.mark.parametrize("change", [{"STAND_IN_MODEL": "A100"}, {"words": "x200 300 0.3 [1] [1] smooth()"}])
def test_a_verdict_is_for_one_model_and_one_size_class(on_cuda, change):
    run, (first, second, *_) = on_cuda
    assert (run({first: 500})[-1], run({second: 500}, **change)[-1], {*run({second: 500})}) == (first, second, {first})


def test_the_nest_as_written_wins_a_close_contest_and_runs_a_small_launch(on_cuda):
    run, (first, *_) = on_cuda
    assert {*run({first: 1}, "x200 255 0.3 [1] [1] smooth()")} == {AS_WRITTEN}
    assert (run({first: 995})[-1], {*run({first: 500})}) == (AS_WRITTEN, {AS_WRITTEN})


def test_a_contest_waits_for_nothing_and_times_nothing_during_a_capture(on_cuda):
    run, (first, *_) = on_cuda
    run({}, STAND_IN_COUNTS="1", STAND_IN_CAPTURES="1")
    assert "made 0 recorded 0" in run.result.stdout
    run({first: 500}, STAND_IN_COUNTS="1")
    assert re.search(r"recorded [1-9]\d* awaited 0", run.result.stdout)


def test_a_contender_that_the_device_refuses_is_dropped(on_cuda):
    run, (refused, second, *_) = on_cuda
    launches = run({refused: -1, second: 500})
    assert (len(launches), refused in launches, launches[-1]) == (200, False, second)
    assert run({second: -1}) == [AS_WRITTEN] * 200


def test_contenders_and_events_end_with_their_device(on_cuda):
    """The pretended driver aborts if one is used after that."""
    run, contenders = on_cuda
    launches = run({contenders[0]: 500}, f"x{2 * len(contenders)} {ON_GPU} renew x200 {ON_GPU}", STAND_IN_UNLOADS="1")
    assert (launches[-1], run.result.stdout.count("unload contender")) == (contenders[0], 2 * len(contenders))


def test_a_damaged_winner_leaves_the_contest_to_the_others(on_cuda, searched_on_cuda, tmp_path):
    run, (first, second, *_) = on_cuda
    run({first: 500})
    cache = shutil.copytree(searched_on_cuda[0].folder / "occa", tmp_path / "occa")
    (verdict,) = cache.glob("cache/*/*/verdict-*")
    verdict.with_name(f"{unpacked(verdict.read_bytes())[0].decode()}.device").write_bytes(b"")
    assert run({first: 500, second: 700}, OCCA_CACHE_DIR=str(cache))[-1] == second


# Its first contender delays the first store, which is legal only if the load after that is from another array.
UPDATE = """@kernel void update(const int n, const double *x, double *y) {
  for (int j = 0; j < n; ++j; @outer) {
    for (int i = 0; i < n; ++i; @tile(64, @outer, @inner)) {
      y[i + n * j] = 1;
      y[i + n * j] = 1 + x[i + n * j];
    }
  }
}"""


def test_a_winner_gives_way_to_the_nest_as_written_where_arrays_overlap(stand_in):
    settings = prepared(stand_in, "true") | {"STAND_IN_TIMES": "_occa_update_0_tuned=500 *=1000"}
    settings["STAND_IN_COMPILER"] = f"{toolchains.program('nvcc')} -arch=sm_90 -cubin -x cu"
    stand_in.write(UPDATE)
    apart, in_place = "1000 [1] [1] update()", "1000 [1] again update()"
    launches = launched(stand_in.alone(f"x200 {apart} {in_place} {apart}", mode="CUDA", env=settings))
    assert verdicts(stand_in) and launches[-3:] == ["_occa_update_0_tuned", "_occa_update_0", "_occa_update_0_tuned"]


TOTAL = """@kernel void total(const int rows, @restrict const double *x, double *sum) {
  for (int row = 0; row < rows; ++row; @outer) {
    for (int i = 0; i < 8; ++i; @inner) {
      double part = 0;
      for (int j = 0; j < 8; ++j) part += x[8 * row + j] / (i + j + 1);
      @reduce *sum += part;
    }
  }
}"""


def test_every_contender_of_a_reduction_gives_the_same_total(stand_in):
    settings = prepared(stand_in, "true")
    stand_in.write(TOTAL)
    result = stand_in.alone(" ".join(["1000 [8000] [1] total()"] * 30), env=settings)
    assert listing(stand_in)[1] and len({total for (total,) in arrays(result)[1::2]}) == 1


@pytest.mark.gpu
def test_a_contest_on_cuda(real):
    toolchains.device("CUDA")
    settings = prepared(real)
    large = "20000 0.3 [160000] [160000] smooth()"
    expected = arrays(real.alone(large, mode="CUDA", env=settings))
    busy = f"x5000 until:{CONTEST}/verdict-* {large}"
    assert arrays(real.alone(busy, mode="CUDA", env=settings)) == expected
    settled = real.alone(f"x100 {large} renew x100 {large}", mode="CUDA", env=settings | NO_PYTHON)
    assert arrays(settled) == expected * 2

    (verdict,) = verdicts(real)
    for name, symbol in zip(unpacked(verdict.with_name("listing").read_bytes())[1::2], listing(real)[1], strict=True):
        verdict.write_bytes(packed([name, "1234"]))
        result = real.alone(large, mode="CUDA", env=settings | NO_PYTHON | {"OKL_RUN_PROFILE": "1"})
        assert (arrays(result) == expected, "(1.23x)" in result.stderr) == (True, True), symbol
