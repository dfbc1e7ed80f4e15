"""Runs OKL as the plain C++ that it means, with g++: the oracle for generated tests."""

import ctypes
import re

from tests.support import toolchains

_PRELUDE = """#include <math.h>
#include <stddef.h>
#include <stdint.h>
template <class A, class B> auto min(A a, B b) { decltype(+a + b) x = a, y = b; return x < y ? x : y; }
template <class A, class B> auto max(A a, B b) { decltype(+a + b) x = a, y = b; return x > y ? x : y; }
"""
_LOOP_ATTRIBUTE = re.compile(r";\s*@(tile\((?:[^()]|\([^()]*\))*\)|(?:outer|inner)(?:\(\d\))?)")


def library(source, folder):
    """A library with a function for each kernel. The source may not use @exclusive or @dim."""
    text = _LOOP_ATTRIBUTE.sub("", source).replace("@kernel", 'extern "C"')
    text = re.sub(r"@(shared|atomic|reduce|restrict|barrier(\(.*?\))?)", "", text)
    number = len(list(folder.glob("plain*.so")))  # The loader would reuse a path that it has seen.
    path = folder / f"plain{number}.so"
    flags = "-std=c++17 -w -fpermissive -fsigned-char -ffp-contract=off -shared -fPIC -x c++ - -o"
    toolchains.run(toolchains.program("g++"), *flags.split(), path, input=_PRELUDE + text)
    return ctypes.CDLL(str(path))


def call(function, *arguments):
    """Call with `int`s and NumPy arrays."""
    function(*(a if isinstance(a, int) else ctypes.c_void_p(a.ctypes.data) for a in arguments))
