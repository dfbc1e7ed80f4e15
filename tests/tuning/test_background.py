"""Real workers that build contenders for Serial, through a compiler that keeps a log and can be held up."""

import json
import os
import re
import signal
import subprocess
import sys
import time
from collections import Counter
from pathlib import Path

import pytest

from tests.support import toolchains

pytestmark = pytest.mark.long

KERNEL = """
#include "scale.h"
@kernel void k(const int count, @restrict const float *D, @restrict const float *u, @restrict float *out) {
  for (int e = 0; e < count; ++e; @outer)
    for (int i = 0; i < 10; ++i; @inner)
      for (int j = 0; j < 10; ++j) out[e * 10 + i] += SCALE * D[j * 10 + i] * u[e * 10 + j];
}"""
COMPILER = """#!/bin/sh
for word; do case $word in *.cpp) source=$word;; esac; done
symbol=$(grep -o '_occa_k_0[a-z_]*(' "$source" | head -n 1 | tr -d '(')
echo "$symbol $PPID $$" >> {folder}/log
while [ -e {folder}/hold$symbol ]; do sleep 0.02; done
[ -e {folder}/broken ] && exit 1
exec g++ "$@" -O0
"""
START = """
import json, os, sys, time
from pathlib import Path
import numpy as np
import okl_py as okl
from okl_py.runtime.autotune import heat

heat.HOT_SECONDS = heat.URGENT_SECONDS = 1e9
device = okl.Device("Serial")
few_contenders = {"block_shape": False, "arch": "sse2"}
kernel = device.buildKernel("k.okl", "k", few_contenders)
D, u, out = (device.malloc(np.ones(size, "f")) for size in (100, 10_000, 10_000))

def launch(times=1):
    for _ in range(times):
        out.fill(np.float32(0))
        kernel(1000, D, u, out)
        assert (out.to_ndarray() == 20).all()

def launch_hot():
    heat.HOT_SECONDS = 0
    launch()

def until_held():
    launch_hot()
    while "_tuned_b " not in Path("log").read_text():
        launch()
        time.sleep(0.01)

def settle():
    launch()
    kernel.finish_tuning()
    launch(80)
    (contest,) = kernel.info[0]["contests"]
    print(json.dumps({"winner": contest["winner"], "contenders": len(contest["seconds_per_tile"])}))
"""
FAILING_WRITES = """
import errno, os, sys

def refuse(event, arguments):
    is_write = event in ("os.mkdir", "os.rename") or (event == "open" and arguments[2] & (os.O_WRONLY | os.O_RDWR))
    path = str(arguments[0]) if is_write else ""
    if path.startswith(os.environ["OKL_CACHE_DIR"]) and not (event == "os.mkdir" and os.path.exists(path)):
        raise OSError(errno.{error}, os.strerror(errno.{error}))

sys.addaudithook(refuse)
"""


class Project:
    def __init__(self, folder):
        self.folder = folder
        (folder / "k.okl").write_text(KERNEL)
        (folder / "scale.h").write_text("#define SCALE 2")
        (folder / "cxx").write_text(COMPILER.format(folder=folder))
        (folder / "cxx").chmod(0o755)
        (folder / "tmp").mkdir()
        self.environment = {"OKL_CXX": str(folder / "cxx"), "OKL_CACHE_DIR": str(folder / "cache")}
        self.environment |= {"TMPDIR": str(folder / "tmp"), "PYTHONPATH": f"{folder}:{toolchains.ROOT}"}
        self.hold = folder / "hold_occa_k_0_tuned_b"

    def start(self, script):
        command, pipe = [sys.executable, "-W", "error", "-c", START + script], subprocess.PIPE
        environment = os.environ | self.environment
        return subprocess.Popen(command, cwd=self.folder, env=environment, stdout=pipe, stderr=pipe, text=True)

    def result(self, process):
        """What a program prints last. It must say nothing else."""
        output, errors = process.communicate(timeout=300)
        assert (process.returncode, errors) == (0, "")
        return json.loads(output or "null")

    def run(self, script="settle()"):
        return self.result(self.start(script))

    def log(self):
        """For each compilation, its symbol and the ids of the process that asked for it and of the compiler."""
        path = self.folder / "log"
        return [line.split() for line in path.read_text().splitlines()] if path.exists() else []

    def compiled(self):
        return Counter(symbol for symbol, *_ in self.log())

    def held(self):
        """Wait until the second contender is being compiled, and give the ids of the worker and of its compiler."""
        eventually(lambda: "_occa_k_0_tuned_b" in self.compiled())
        return list(map(int, self.log()[-1][1:]))


def eventually(condition):
    deadline = time.monotonic() + 120
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


def is_running(process):
    try:
        return Path(f"/proc/{process}/stat").read_text().rpartition(") ")[2][0] not in "ZX"
    except OSError:
        return False


def is_killed(process):
    """Whether it has SIGKILL pending, for which it may have to wait until a core is idle."""
    try:
        pending = re.search(r"ShdPnd:\s*(\w+)", Path(f"/proc/{process}/status").read_text())[1]
    except OSError:
        return True
    return bool(int(pending, 16) >> signal.SIGKILL - 1 & 1)


@pytest.fixture
def project(tmp_path):
    toolchains.program("g++")
    project = Project(tmp_path)
    yield project
    project.hold.unlink(missing_ok=True)


def test_a_build_compiles_no_contender_and_the_next_run_compiles_nothing(project):
    project.run("kernel(101, D, u, out); device.finish_tuning(); launch(3)")
    assert project.compiled() == {"_occa_k_0": 1}
    first = project.run()
    assert first["winner"] is not None and first["contenders"] == len(before := project.compiled()) > 2
    at_once = "launch(); assert 'okl_py.pipeline' not in sys.modules; print(kernel.info[0]['contests'][0]['winner'])"
    assert project.run(at_once) == first["winner"]
    assert project.compiled() == before and set(before.values()) == {1}


@pytest.mark.parametrize(
    "reason",
    ["kernel.finish_tuning()", "device.finish_tuning()", "heat.URGENT_SECONDS = 0"],
)
def test_a_worker_that_gets_no_idle_core_is_replaced_once_the_search_is_urgent(project, reason):
    """A stopped worker stands for one that a busy machine starves."""
    program = project.start(f"""
import signal
from okl_py import system

def give_way(process, really=system.give_way):
    really(process)
    os.kill(process, signal.SIGSTOP)
    starved.append(os.getpriority(os.PRIO_PROCESS, process))

starved, system.give_way = [], give_way
launch_hot()
while not starved:
    time.sleep(0.01)
{reason}
while kernel.info[0]["contests"][0]["winner"] is None:
    launch()
    time.sleep(0.01)
print(json.dumps([starved, len(kernel.info[0]["contenders"])]))
""")
    assert project.result(program) == [[19], 4]


def test_a_killed_worker_is_done_without_and_the_next_run_goes_on_from_there(project):
    project.hold.touch()
    program = project.start("settle()")
    worker, compiler = project.held()
    assert worker != program.pid
    os.kill(worker, signal.SIGKILL)
    result = project.result(program)
    assert result["winner"] is not None and result["contenders"] == 2
    eventually(lambda: not is_running(compiler))
    project.hold.unlink()
    assert project.run()["contenders"] > 2 and project.compiled()["_occa_k_0_tuned"] == 1


@pytest.mark.parametrize("ending", ["sys.exit()", "os._exit(0)", "os.kill(os.getpid(), 9)"])
def test_a_program_that_ends_in_the_middle_leaves_nothing_running_and_keeps_what_is_built(project, ending):
    project.hold.touch()
    program = project.start(f"until_held(); {ending}")
    worker, compiler = project.held()
    assert program.communicate(timeout=120) == ("", "")
    assert not (ending == "sys.exit()" and is_running(worker) and not is_killed(worker))
    eventually(lambda: not is_running(worker) and not is_running(compiler))
    assert list((project.folder / "tmp").iterdir()) == []
    project.run("launch_hot()\nwhile len(kernel.info[0]['contenders']) < 2: time.sleep(0.01)")
    assert project.compiled()["_occa_k_0_tuned"] == 1


def test_a_forked_child_neither_waits_for_the_worker_nor_stops_it_nor_keeps_it_alive(project):
    project.hold.touch()
    program = project.start("""
import warnings
warnings.simplefilter("ignore", DeprecationWarning)
until_held()
if not os.fork():
    settle()
    sys.exit()
os.wait()
Path("forked").touch()
while Path("forked").exists():
    time.sleep(0.01)
if not os.fork():
    while Path("hold_occa_k_0_tuned_b").exists():
        time.sleep(0.01)
os._exit(0)
""")
    worker, _ = project.held()
    eventually((project.folder / "forked").exists)
    assert is_running(worker)
    (project.folder / "forked").unlink()
    eventually(lambda: not is_running(worker))
    project.hold.unlink()
    assert project.result(program)["winner"] is not None


def test_eight_ranks_on_a_cold_cache_compile_each_contender_once(project):
    results = list(map(project.result, [project.start("settle()") for _ in range(8)]))
    compiled = project.compiled()
    assert all(result["winner"] is not None and result["contenders"] == len(compiled) > 2 for result in results)
    assert (
        set(compiled.values()) == {1} and len({asker for symbol, asker, _ in project.log() if "tuned" in symbol}) == 1
    )


def test_another_rank_takes_over_from_one_that_dies(project):
    project.hold.touch()
    first = project.start("settle()")
    worker, _ = project.held()
    second = project.start("""
launch_hot()
while len(kernel.info[0]["contenders"]) < 2:
    time.sleep(0.01)
Path("joined").touch()
settle()
""")
    eventually((project.folder / "joined").exists)
    first.kill()
    first.communicate()
    eventually(lambda: not is_running(worker))
    project.hold.unlink()
    assert project.result(second)["contenders"] == len(project.compiled()) > 2


@pytest.mark.parametrize("error", ["EROFS", "ENOSPC"])
def test_a_cache_that_is_read_only_or_full_costs_no_contender(project, error):
    project.run("")
    (project.folder / "sitecustomize.py").write_text(FAILING_WRITES.format(error=error))
    before = sorted((project.folder / "cache").rglob("*"))
    result = project.run()
    assert result["winner"] is not None and result["contenders"] == len(project.compiled()) > 2
    assert sorted((project.folder / "cache").rglob("*")) == before


@pytest.mark.parametrize(
    "obstacle",
    [
        "sys.executable = '/nowhere/python'",
        "sys.executable = os.environ['OKL_CXX']",
        "import tempfile; tempfile.tempdir = '/nowhere'",
        "Path('scale.h').write_text('#define SCALE 3')",
    ],
)
def test_the_nest_runs_as_written_if_no_true_contender_can_be_built(project, obstacle):
    assert project.run(f"{obstacle}; settle()") == {"winner": 0, "contenders": 1}
    assert len(project.log()) == 1


def test_a_compiler_that_fails_today_is_tried_again_by_the_next_run(project):
    assert project.run("Path('broken').touch(); settle()") == {"winner": 0, "contenders": 1}
    (project.folder / "broken").unlink()
    assert project.run()["contenders"] > 2


def test_a_header_that_changes_during_the_search_ends_it(project):
    project.hold.touch()
    program = project.start("settle()")
    project.held()
    (project.folder / "scale.h").write_text("#define SCALE 3")
    project.hold.unlink()
    assert project.result(program)["contenders"] == 2


def test_a_worker_builds_as_the_kernel_was_built_wherever_the_program_has_gone_since(project):
    script = """
kernel = device.buildKernelFromString(Path("k.okl").read_text(), "k", few_contenders)
os.chdir("tmp")
os.environ["OKL_CXX"] = "false"
settle()
"""
    assert project.run(script)["contenders"] > 2
