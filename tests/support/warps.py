"""Runs the CUDA output on the CPU, warps and all, for code that OpenCL cannot express. See warps.hpp."""

import ctypes
import mmap
import re
from pathlib import Path

import numpy as np

import okl_py as okl
from tests.support import toolchains

_KERNEL = re.compile(r'extern "C" __global__[^{;]*? void (\w+)\((.*?)\) \{', re.DOTALL)
_NUMBERS = {"int": ctypes.c_int, "long": ctypes.c_long, "long long": ctypes.c_long}
_NUMBERS |= {"float": ctypes.c_float, "double": ctypes.c_double}
_FLAGS = "-O1 -ffp-contract=off -std=c++17 -shared -fPIC -fsanitize=bounds -fsanitize-undefined-trap-on-error -w"


def at_end_of_memory(array):
    """A copy, any access past whose end stops the process."""
    size = -(-array.nbytes // mmap.PAGESIZE) * mmap.PAGESIZE
    pages = np.frombuffer(mmap.mmap(-1, size + 16 * mmap.PAGESIZE), np.uint8)
    assert ctypes.CDLL(None).mprotect(ctypes.c_void_p(pages.ctypes.data + size), 16 * mmap.PAGESIZE, 0) == 0
    copy = pages[size - array.nbytes : size].view(array.dtype).reshape(array.shape)
    copy[...] = array
    return copy


class Program:
    """Translations, whose kernels have different names, compiled together."""

    header, flags = "warps.hpp", _FLAGS

    def __init__(self, translations, folder):
        self._launchers, self._types, units = {}, {}, [f'#include "{self.header}"']
        self._scratch = []
        for at, translation in enumerate(translations):
            exec(translation.launcher("python"), names := {"scratch": self.scratch})
            self._launchers |= names
            source = self.adapted(translation.source)
            units += [f"namespace unit_{at} {{", source]
            for symbol, parameters in _KERNEL.findall(source):
                types = [re.sub(r"\w+$|const|__restrict__", "", each).strip() for each in parameters.split(",")]
                values = ", ".join(f"*({type} *) values[{at}]" for at, type in enumerate(types))
                units.append(f'extern "C" void call{symbol}(void **values) {{ {symbol}({values}); }}')
                self._types[symbol] = [_NUMBERS.get(type, ctypes.c_void_p) for type in types]
            units.append("}")
        (folder / "warps.cpp").write_text("\n".join(units))
        command = toolchains.program("g++"), *self.flags.split(), f"-I{Path(__file__).parent}", "warps.cpp"
        toolchains.run(*command, "-o", "warps.so", cwd=folder)
        self._library = ctypes.CDLL(str(folder / "warps.so"))
        self._library.launch.restype = ctypes.c_bool

    def scratch(self, size):
        """Memory for the totals of a `@reduce`. It is full of NaNs, so that a cell which nobody writes shows."""
        self._scratch.append(at_end_of_memory(np.full(size // 8, np.nan)))
        return self._scratch[-1].ctypes.data

    def adapted(self, source):
        source = re.sub(r"(?ms)^template [^\n]* okl_(copy_async|await_copies)\(.*?^}", "", source)
        return re.sub(r"extern __shared__ .*shared_memory.*;", "", source)

    def call(self, kernel, *arguments):
        """Gives the device kernels that ran."""
        arrays = {id(each): at_end_of_memory(each) for each in arguments if isinstance(each, np.ndarray)}
        copies = [arrays.get(id(each), each) for each in arguments]  # An array that is passed twice stays one.
        symbols = self.call_in_place(kernel, *copies)
        for array, copy in zip(arguments, copies, strict=True):
            if isinstance(array, np.ndarray):
                array[...] = copy
        return symbols

    def call_in_place(self, kernel, *arguments):
        addresses = [each.ctypes.data if isinstance(each, np.ndarray) else each for each in arguments]
        return self.run(self._launchers[kernel](*addresses))

    def run(self, launches):
        for symbol, grid, block, values in launches:
            values = [type(value) for type, value in zip(self._types[symbol], values, strict=True)]
            pointers = (ctypes.c_void_p * len(values))(*map(ctypes.addressof, values))
            if not self._library.launch(self._library[f"call{symbol}"], (ctypes.c_uint * 6)(*grid, *block), pointers):
                raise okl.LaunchError(f"some threads of {symbol} wait for ever")
        return [symbol for symbol, *_ in launches]
