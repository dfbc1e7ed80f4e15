"""Which warnings `okl run` prints, when, and on which rank."""

import re

import pytest

pytestmark = pytest.mark.long

SLIPS = """#define A 1
#define A 2
#define B 1
#define B 2
@kernel void first(double *x) {
  for (int i = 0; i < 1; ++i; @tile(1, @outer, @inner)) x[0, i] = 1;
}"""
SLOW = """#define C 1
#define C 2
@kernel void slow(const double *x, double *count) {
  for (int i = 0; i < 4; ++i; @tile(4, @outer, @inner)) if (x[i] > 0) *count += 1;
}"""
WORDS = "[1] first() defines/UNUSED=1 [1] first() @slow.okl [4] [1] slow()"
COLD = ["slow.okl:4", "k.okl:2", "k.okl:6", "2 more warnings are"]


def shown(program, *flags, words=WORDS, rank=None):
    """The place of each warning, and then the count of the others."""
    settings = program.exported(*flags) | ({} if rank is None else {"PMI_RANK": str(rank)})
    text = program.alone(words, env=settings).stderr
    return [place or rest for place, rest in re.findall(r"(\w+.okl:\d+):\d+: warning|okl run: (.*) not shown", text)]


def write_files(program):
    program.write(SLIPS)
    program.write(SLOW, "slow.okl")


def test_each_cause_is_shown_once_and_a_warm_start_repeats_only_what_costs_speed(stand_in):
    write_files(stand_in)
    assert shown(stand_in) == COLD
    assert shown(stand_in) == ["slow.okl:4", "4 more warnings are"]
    assert shown(stand_in, "--all-warnings") == ["k.okl:2", "k.okl:4", "k.okl:6", "slow.okl:2", "slow.okl:4"]


def test_a_run_that_dies_leaves_its_warnings_to_the_next(stand_in):
    write_files(stand_in)
    stand_in.write('#include <unistd.h>\nextern "C" void die() { _exit(0); }', "native.c")
    assert shown(stand_in, words=f"{WORDS} @native.c native die()") == ["slow.okl:4"]
    assert shown(stand_in) == COLD


def test_the_first_rank_speaks_for_all(stand_in):
    write_files(stand_in)
    assert shown(stand_in, rank=0) == COLD
    assert shown(stand_in, rank=1) == shown(stand_in, "--all-warnings", rank=1) == []


def test_another_rank_speaks_for_a_file_that_the_first_does_not_build(stand_in):
    write_files(stand_in)
    words = "@slow.okl [4] [1] slow()"
    assert shown(stand_in, words=words, rank=2) == ["slow.okl:4", "slow.okl:2"]
    assert shown(stand_in, words=words, rank=1) == []
    assert shown(stand_in, words=words, rank=2) == ["slow.okl:4", "1 more warning is"]


def test_one_rank_reports_a_file_that_is_left_to_occa(stand_in):
    stand_in.write("@kernel void first(double *x) { x = ; }")
    reports = [stand_in.run("[1] first()", env={"PMI_RANK": rank}).stderr for rank in "01"]
    assert [each.count("okl_py cannot translate") for each in reports] == [1, 0]
