"""Several threads may translate at once, even if those are the first translations of their process."""

import gc
import os
import sys
import threading
from contextlib import ExitStack

import pytest

from okl_py import limits
from okl_py.frontend.once import once
from tests.support import toolchains

FIRST_TRANSLATIONS = """
import sys, threading
from concurrent.futures import ThreadPoolExecutor
import okl_py as okl

SOURCE = '''@kernel void k(const int n, double _Complex *z, _Float16 *h) {
  for (int i = 0; i < n; ++i; @tile(8, @outer, @inner)) {
    z[i] = ccosh(z[i]) / csinh(z[i]) + okl_random(1, 2, i);
    h[i] += h[i] * 2;
  }
}'''
MODES = ["Serial", "CUDA", "OpenCL"] * 2
start = threading.Barrier(len(MODES))

def translate(mode):
    start.wait()
    return okl.translate(SOURCE, mode).source

sys.setswitchinterval(1e-5)
with ThreadPoolExecutor(len(MODES)) as pool:
    together = list(pool.map(translate, MODES))
print(together == [okl.translate(SOURCE, mode).source for mode in MODES])
"""


def test_first_translations_give_what_later_ones_do(tmp_path):
    """The first process builds the parser's tables, and the second reads them from the cache."""
    for _ in range(2):
        process = toolchains.run(sys.executable, "-c", FIRST_TRANSLATIONS, env={"OKL_CACHE_DIR": str(tmp_path)})
        assert process.stdout == "True\n"


@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_forked_child_does_not_wait_for_a_thread_of_its_parent():
    entered, may_leave = threading.Event(), threading.Event()
    thread = threading.Thread(target=once(lambda: (entered.set(), may_leave.wait())))
    thread.start()
    entered.wait()
    if not (child := os.fork()):
        threading.Timer(20, os._exit, [1]).start()
        os._exit(once(lambda: 0)())
    may_leave.set()
    thread.join()
    assert os.waitpid(child, 0)[1] == 0


def test_the_collector_runs_between_translations_that_overlap():
    with ExitStack() as first, ExitStack() as second:
        first.enter_context(limits.room_to_compile())
        second.enter_context(limits.room_to_compile())
        assert not gc.isenabled()
        first.close()
        assert gc.isenabled()
    assert gc.isenabled()
