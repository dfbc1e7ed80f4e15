"""Builds library/ into the cache, and gives the environment in which a program loads it."""

from __future__ import annotations

import json
import os
import platform
import sys
from collections.abc import Mapping
from dataclasses import fields
from functools import cache
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from okl_py.config.options import Options
from okl_py.diagnostics import OklError
from okl_py.runtime.cache import compiler_identity, digest
from okl_py.storage import cache_folder, cache_root, find_or_make, mark_used, write_atomically

FOLDER = "run-v1"
_SOURCE = Path(__file__).parent / "library"
_FLAGS = ("-std=c++17", "-fPIC", "-shared", "-pthread", "-fno-strict-aliasing", "-w")
_LOADER_FLAGS = ("-O1", "-fno-exceptions", "-fasynchronous-unwind-tables", "-fno-threadsafe-statics", "-nodefaultlibs")
"""The loader must need no C++ runtime, yet OCCA's exceptions must be able to pass through its functions."""
_ASAN_OPTION = "verify_asan_link_order=0"
"""library/loader.cpp says why. The user's own options follow it, and so override it."""
_NOT_READ = {"defines", "includes", "headers", "include_paths", "compiler", "verbose"}
"""The first three reach us in OCCA's header. The others are OCCA's alone, and may differ from rank to rank."""
_ALSO_READ = ("okl", "hipcc_compiler_flags", "extensions")


@cache
def identity() -> str:
    """A text that changes with okl_py, and with whether NVRTC is installed, whose reports guide the search."""
    has_nvrtc = bool(find_spec("cuda") and find_spec("cuda.pathfinder"))
    return f"{compiler_identity()} {has_nvrtc}"


def environment(properties: Mapping[str, Any], check: bool, strict: bool, profile: bool) -> dict[str, str]:
    """The variables to set. They replace those of an earlier `okl run --env`."""
    loader = _loader(check)
    if set(str(loader)) & set(": "):
        raise OklError(f"LD_PRELOAD cannot name '{loader}'; set OKL_CACHE_DIR to a path with no space or colon")
    preloaded = os.environ.get("LD_PRELOAD", "").replace(":", " ").split()
    asan_options = os.environ.get("ASAN_OPTIONS", "").removeprefix(_ASAN_OPTION).lstrip(":")
    return {
        "LD_PRELOAD": ":".join([*(path for path in preloaded if Path(path).parent.name != FOLDER), str(loader)]),
        "ASAN_OPTIONS": f"{_ASAN_OPTION}:{asan_options}".rstrip(":"),
        "OKL_RUN_PROPS": json.dumps(properties, sort_keys=True, ensure_ascii=False),
        "OKL_RUN_STRICT": str(int(strict)),
        "OKL_RUN_PROFILE": str(int(profile)),
    }


def _loader(check: bool) -> Path:
    """The library to preload. It is written last, so the one that it opens is there whenever it is."""
    if (folder := cache_folder(FOLDER)) is None:
        raise OklError(f"'{cache_root() / FOLDER}' must be a folder that only you can write to; OKL_CACHE_DIR moves it")
    flags, folder = _flags(check), folder.absolute()
    key = digest(repr((flags, _named_compiler(), str(folder), platform.machine(), platform.libc_ver())))
    loader, library = folder / f"libokl-loader-{key}.so", folder / f"libokl-{key}.so"

    def find() -> Path | None:
        mark_used(loader)
        mark_used(library)
        return loader if os.path.exists(loader) and os.path.exists(library) else None

    def make() -> Path:
        if not os.path.exists(library):
            _store(library, _compiled("library.cpp", flags))
        if not os.path.exists(loader):
            loader_flags = [*flags, *_LOADER_FLAGS, _macro("OKL_LIBRARY", [str(library)])]
            _store(loader, _compiled("loader.cpp", loader_flags, "-ldl", "-lc", "-lgcc"))
        return loader

    return find_or_make(key, find, make)


def _store(path: Path, binary: bytes) -> None:
    """A kernel can do without the cache, but a program can only preload what is in a file."""
    try:
        write_atomically(path, binary)
    except OSError as error:
        raise OklError(f"cannot store a library in '{path.parent}': {error.strerror}; OKL_CACHE_DIR moves it") from None


def _named_compiler() -> str:
    """CXX is not read, since it is often a wrapper, which would link MPI into our library."""
    return os.environ.get("OKL_CXX", "")


def _compiled(name: str, flags: list[str], *libraries: str) -> bytes:
    from okl_py.runtime.drivers import programs

    named = _named_compiler()
    compiler = programs.find(
        [named] if named else ["c++", "g++", "clang++"], "; install g++, or name another in OKL_CXX"
    )
    linking = Options(compiler_flags=("-Xlinker", f"--version-script={_SOURCE / 'exports.map'}", *libraries))
    return programs.compile([*compiler, *flags, f"-I{_SOURCE}"], f'#include "{name}"', "cpp", linking)


def _macro(name: str, texts: list[str]) -> str:
    """The flag that defines a macro as string literals with commas between them."""
    return f"-D{name}={json.dumps(texts, ensure_ascii=False)[1:-1]}"


def _flags(check: bool) -> list[str]:
    keys = [*(field.name for field in fields(Options) if field.name not in _NOT_READ), *_ALSO_READ]
    texts = {
        "OKL_IDENTITY": [identity()],
        "OKL_PYTHON": [sys.executable],
        "OKL_PACKAGES": [str(Path(__file__).parents[2])],
        "OKL_PROPERTIES": keys,
    }
    macros = [_macro(name, each) for name, each in texts.items()]
    return [*_FLAGS, *macros, *(["-O2", "-DOKL_CHECKER"] if check else ["-O1"])]
