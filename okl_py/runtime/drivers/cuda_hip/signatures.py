"""Finds the parameter types of a native CUDA or HIP kernel, by having its compiler write them into the binary."""

from __future__ import annotations

import re

from okl_py import system

_CODES = {
    "char": "b", "signed char": "b", "unsigned char": "B", "bool": "B", "short": "h", "unsigned short": "H",
    "int": "i", "unsigned": "I", "long long": "q", "unsigned long long": "Q", "float": "f", "double": "d",
    "long": "i" if system.HAS_SHORT_LONG else "q", "unsigned long": "I" if system.HAS_SHORT_LONG else "Q",
}  # fmt: skip
_MARK = b"okl signature:"
_IN_PTX = re.compile(rb"okl_signature_of_kernel\[(\d+)\] = \{([\d, ]+)\}")
_REPORTING_SOURCE = """
template <class T> constexpr unsigned okl_code = 256 * sizeof(T);
template <class T> constexpr unsigned okl_code<T *> = 'P';
template <class T> constexpr unsigned okl_code<const T *> = 'C';
{codes}
template <class F> struct okl_signature;
template <class... A> struct okl_signature<void(A...)> {{
  char mark[16] = "{mark}";
  unsigned count = sizeof...(A), codes[sizeof...(A) + 1] = {{okl_code<A>...}};
}};
extern "C" {{ __device__ okl_signature<decltype({name})> okl_signature_of_kernel; }}
"""


def reporting_source(name: str) -> str:
    """The source that, appended to a kernel's, makes the compiler write its signature into the binary."""
    codes = [f"template <> constexpr unsigned okl_code<{type}> = '{code}';" for type, code in _CODES.items()]
    return _REPORTING_SOURCE.format(codes="\n".join(codes), mark=_MARK.decode(), name=name)


def read(binary: bytes) -> list[str] | None:
    """Find the signature in a binary, in the form that `Driver.native_signature` gives."""
    if listed := _IN_PTX.search(binary):  # PTX lists the bytes as numbers, without the last zeros.
        binary = bytes(map(int, listed[2].split(b","))).ljust(int(listed[1]), b"\0")
    if not (found := re.search(re.escape(_MARK.ljust(16, b"\0")), binary)):
        return None
    start = found.end() + 4
    count = int.from_bytes(binary[found.end() : start], "little")
    codes = memoryview(binary[start : start + 4 * count]).cast("I")
    return [chr(code) if code < 256 else str(code // 256) for code in codes]
