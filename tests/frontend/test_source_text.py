"""Files as people save them, and text that tries to break out of its place in the generated code."""

import codecs

import numpy as np
import pytest

import okl_py as okl
from tests.support import toolchains
from tests.support.shapes import on_device

HEADER = "#pragma once\n#define TWICE(x) \\\n  (2 * (x))\n"
MAIN = on_device("  v = TWICE(n); // café\n  /* Ångström */", '#include "my header.h"\n#include "my header.h"') + "\n"
SAVED = {
    "crlf": lambda text: text.replace("\n", "\r\n").encode(),
    "cr": lambda text: text.replace("\n", "\r").encode(),
    "bom": lambda text: text.encode("utf-8-sig"),
    "utf-16-le": lambda text: codecs.BOM_UTF16_LE + text.replace("\n", "\r\n").encode("utf-16-le"),
    "utf-16-be": lambda text: codecs.BOM_UTF16_BE + text.encode("utf-16-be"),
    "latin-1": lambda text: text.encode("latin-1"),
    "tabs": lambda text: text.replace("  ", "\t").replace("#define ", "#\tdefine\t").encode(),
    "trailing-blanks": lambda text: text.replace("\n", " \t\n").encode(),
    "no-final-newline": lambda text: text.rstrip().encode(),
}


@pytest.mark.parametrize("save", SAVED.values(), ids=SAVED)
def test_every_way_of_saving_gives_the_same_output(save, tmp_path):
    folder = tmp_path / "my kernels é"
    folder.mkdir()

    def translated(save):
        (folder / "my header.h").write_bytes(save(HEADER))
        (folder / "k.okl").write_bytes(save(MAIN))
        return okl.translate_file(folder / "k.okl", "CUDA", line_directives=True).source

    assert "v = 2 * n;" in translated(save)
    assert translated(save) == translated(str.encode)


def test_utf16_without_a_mark_is_named(tmp_path):
    (tmp_path / "k.okl").write_bytes(on_device("").encode("utf-16-le"))
    with pytest.raises(okl.TranslationError, match="UTF-16"):
        okl.translate_file(tmp_path / "k.okl", "CUDA")


@pytest.mark.parametrize("value", ["3 // the rest", "3 /* c */", "1 +\n2", "1 + \\\n2", "3\r\n"])
def test_a_define_ends_where_its_value_does(value, serial):
    out = np.zeros(1, np.int32)
    serial.buildKernelFromString(on_device("v = (A) + B;"), "k", {"defines": {"A": value, "B": 10}})(1, out)
    assert out[0] == 13


@pytest.mark.parametrize(
    "defines",
    [
        {"A": '1\n#include "other.h"'},
        {"A": "1\n#define B 2"},
        {"A": "1 /*"},
        {"A": '"'},
        {"A": "1 \\"},
        {"A 1\n#define B": 2},
        {"A": 1, "COUNT": "4 \\ \\"},
        {"A": 1, "COUNT": "ID(/)*", "ID(x)": "x"},
    ],
)
def test_a_define_cannot_start_a_directive_or_swallow_code(defines):
    source = on_device("v = A;\n#pragma unroll COUNT\nfor (int i = 0; i < n; ++i) v++;")
    with pytest.raises(okl.TranslationError, match=r"stray|never closed|valid name|next line"):
        okl.translate(source, "CUDA", {"defines": defines})


@pytest.mark.parametrize("name", ['a"b\\', "a\n#error b", "$(touch made); `touch made`", "-o made", "a??)", "{0}%s'"])
def test_a_file_may_have_any_name(name, serial, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    loop = "for (int i = 0; i < 1; i += n; @tile(n, @outer, @inner))"  # The launcher's checks name the file.
    (tmp_path / name).write_text(f"@kernel void k(int n, int *out) {{ {loop} out[i] = sizeof(__FILE__); }}")
    out = np.zeros(1, np.int32)
    serial.buildKernel(name, "k")(1, out)
    assert out[0] == len(str(tmp_path / name)) + 1
    toolchains.compile_cuda(okl.translate_file(name, "CUDA", line_directives=True).source)
    assert [path.name for path in tmp_path.iterdir()] == [name]


@pytest.mark.parametrize("name", ["k; touch made", "../k", "k\n", 'k"', ""])
def test_a_kernel_name_is_only_looked_up(name, serial):
    with pytest.raises(okl.TranslationError, match="no kernel"):
        serial.buildKernelFromString(on_device(""), name)
