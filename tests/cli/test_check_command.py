"""`okl check` lists every problem, and none that only follows from another."""

import json
import re

import pytest

from okl_py.cli import main
from tests.support import toolchains

FAULTY = """\
typedef struct { flaot x; int y; } P;  // flaot
float helper(float a) { return a + nope; }  // nope
@kernel void one(const int n, const float *a, float *b, P *p) {
  const int m = n + unknown;  // unknown
  @max_inner_dims(16)
  for (int i = 0; i < n; ++i; @tile(16, @outter, @inner)) {  // @outter
    @shared float s[2];
    a[i] = 1;  // const
    float t = b[i] +;  // expected an expression
    b[i] = t + m;
    b[i] = p[i].x;
    if (i < missing)  // missing
      b[i] = nope;  // nope
    else b[i] = 2  // expected ';'
  }
  for (int i = 0; i < n; ++i; @outer) b[i] = 1;  // needs an @inner
  for (int i = 0; i < n; ++i; @inner) b[i] = 1;  // needs an @outer
}
@kernel void two(const int n, foo *b) { b[0] = 1; }  // foo
#warning careful  // careful
struct Pair { int a, a; };  // its own
@kernel void three(float *b) { b[0] = 1; }  // no @outer
"""


def check(capsys, *arguments):
    try:
        status = main(["check", *map(str, arguments)])
    except SystemExit as exit:
        status = exit.code
    return status, *capsys.readouterr()


def test_every_problem_is_listed_once(tmp_path, capsys):
    (path := tmp_path / "faulty.okl").write_text(FAULTY)
    status, output, _ = check(capsys, "--json", path, tmp_path / "absent.okl")
    *found, absent = json.loads(output)
    marks = {number: line.partition("// ")[2] for number, line in enumerate(FAULTY.splitlines(), 1) if "//" in line}
    assert (status, [each["line"] for each in found]) == (1, list(marks))
    assert [each for each in found if marks[each["line"]] not in each["message"]] == []
    assert [each["line"] for each in found if each["severity"] == "warning"] == [20]
    assert found[1] | {"message": ""} == {
        "file": str(path),
        "line": 2,
        "column": 36,
        "severity": "error",
        "message": "",
    }
    assert (absent["file"], absent["line"], absent["severity"]) == (str(tmp_path / "absent.okl"), None, "error")
    assert len(re.findall(r"^\S+:\d+:\d+: (error|warning): ", check(capsys, path)[2], re.MULTILINE)) == len(found)


def test_a_warning_is_no_failure(tmp_path, capsys):
    (path := tmp_path / "k.okl").write_text("#warning careful\n" + (toolchains.ROOT / "examples/add.okl").read_text())
    status, output, errors = check(capsys, path)
    assert (status, output, errors.count("warning: ")) == (0, "", 1)


@pytest.mark.parametrize(
    "text", ['#include "absent.h"\nint a = b;', "void f() { if (x) { y; }", "int a = (b;\nint c = d;"]
)
def test_what_leaves_no_sound_text_ends_the_list(tmp_path, capsys, text):
    (path := tmp_path / "k.okl").write_text(text)
    assert len(json.loads(check(capsys, "--json", path)[1])) == 1


def test_a_file_with_one_fault_gives_one_error(capsys):
    paths = sorted((toolchains.ROOT / "tests/conformance").glob("reject-*.okl"))
    found = json.loads(check(capsys, "--json", "-m", "serial", *paths)[1])
    assert [each["file"] for each in found if each["severity"] == "error"] == list(map(str, paths))
