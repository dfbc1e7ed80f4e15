"""Build properties, parsed once into a frozen and typed object."""

from __future__ import annotations

import math
import os
import re
import shlex
from collections.abc import Callable
from dataclasses import dataclass
from numbers import Integral, Real
from typing import Any

from okl_py.diagnostics import TranslationError, did_you_mean, warn
from okl_py.properties import Properties, flatten, section

MODES = ("CUDA", "HIP", "OpenCL", "OpenMP", "Serial", "Check", "SYCL")
SWIZZLES = (1, 2, 4, 8)
RASTERS = ("x", "y", "auto")


def canonical_mode(name: object) -> str:
    modes = {mode.lower(): mode for mode in MODES} | {"dpcpp": "SYCL"}
    if str(name).lower() not in modes:
        hint = did_you_mean(str(name), MODES) or f"; the modes are {', '.join(MODES)}"
        raise TranslationError(f"unknown mode '{name}'{hint}")
    return modes[str(name).lower()]


@dataclass(frozen=True)
class Options:
    """Each field is the property of the same name; docs/properties.md describes them."""

    defines: tuple[tuple[str, str], ...] = ()
    includes: tuple[str, ...] = ()
    headers: tuple[str, ...] = ()
    include_paths: tuple[str, ...] = ()
    compiler: str | None = None
    compiler_flags: tuple[str, ...] = ()
    verbose: bool = False
    add_barriers: bool = True
    enabled: bool = True
    launch_bounds: tuple[int, ...] | None = None
    min_blocks: int | None = None
    work_group_size: str = "required"
    specialize: bool = False
    optimize: bool = True
    vectorize: int = 0
    cluster: tuple[int, ...] | None = None
    persistent: bool = False
    swizzle: int = 1
    raster: str = "auto"
    arch: str | None = None

    @classmethod
    def parse(cls, properties: Properties, mode: str) -> Options:
        flat = _for_mode(flatten(properties), mode)
        fields: dict[str, Any] = {"specialize": os.environ.get("OKL_SPECIALIZE", "") not in ("", "0")}
        for key, value in flat.items():
            if key in _READERS:
                if value is not None:
                    fields[key.removeprefix("okl/")] = _read(key, value, _READERS[key])
            elif key == "defines":
                raise TranslationError(f"the property 'defines' must be a dict, not {value!r}")
            elif not key.startswith("defines/") and key not in _WITHOUT_EFFECT:
                known = {name.removeprefix("okl/"): name for name in (*_READERS, "defines")}
                head = key.removeprefix("okl/").partition("/")[0]
                hint = did_you_mean(known.get(head, key), known.values()) or did_you_mean(head, known)
                warn(f"unknown property '{key}'{hint}")
        defines = _flag_defines(fields.get("compiler_flags", ()))
        for name, value in section(flat, "defines").items():
            defines[name] = _read(f"defines/{name}", value, _macro_text)
        return cls(defines=tuple(defines.items()), **fields)


def _for_mode(flat: dict[str, Any], mode: str) -> dict[str, Any]:
    """Let the properties under `modes/<mode>` override the others, and drop those of other modes."""
    chosen = {key: value for key, value in flat.items() if not key.startswith("modes/")}
    for key, value in section(flat, "modes").items():
        name, _, rest = key.partition("/")
        if name.lower().replace("dpcpp", "sycl") == mode.lower():
            chosen[rest] = value
    return chosen


def _flag_defines(flags: tuple[str, ...]) -> dict[str, str]:
    """OCCA leaves unknown names to the backend's compiler, so its users set some with -D there."""
    texts = [flag[2:] or after for flag, after in zip(flags, (*flags[1:], ""), strict=False) if flag[:2] == "-D"]
    return dict(map(split_define, texts))


def split_define(text: str) -> tuple[str, str]:
    """Split `NAME=VALUE` as a compiler's -D does."""
    name, equals, value = text.partition("=")
    return name, value if equals else "1"


def _read(key: str, value: Any, reader: Callable[[Any], Any]) -> Any:
    try:
        return reader(value)
    except ValueError as wanted:
        raise TranslationError(f"the property '{key}' must be {wanted}, not {value!r}") from None


def _macro_text(value: Any) -> str:
    dtype = str(getattr(value, "dtype", ""))
    if value is None or isinstance(value, str):
        return value or ""
    if isinstance(value, Integral) or dtype == "bool":
        return str(int(value)) + {"int64": "L", "uint32": "U", "uint64": "UL"}.get(dtype, "")
    if not isinstance(value, Real):
        raise ValueError("a number or text")
    number, suffix = float(value), "f" if dtype == "float32" else ""
    if math.isfinite(number):
        return f"{number!r}{suffix}"
    return f"({0.0 if math.isnan(number) else math.copysign(1, number)}{suffix} / 0.0{suffix})"


def _boolean(value: Any) -> bool:
    if value not in (True, False):
        raise ValueError("true or false")
    return bool(value)


def _integer(least: int) -> Callable[[Any], int]:
    def read(value: Any) -> int:
        if isinstance(value, bool) or not isinstance(value, Integral) or not least <= int(value) < 2**31:
            raise ValueError(f"an integer of at least {least}")
        return int(value)

    return read


def _sizes(value: Any) -> tuple[int, ...]:
    sizes = value if isinstance(value, list | tuple) else [value]
    if not 1 <= len(sizes) <= 3:
        raise ValueError("one to three sizes")
    return tuple(map(_integer(1), sizes))


def _choice(*choices: object) -> Callable[[Any], object]:
    def read(value: Any) -> object:
        if value not in choices:
            raise ValueError(f"one of {', '.join(map(repr, choices))}")
        return choices[choices.index(value)]

    return read


def _text(value: Any) -> str:
    if not isinstance(value, str | os.PathLike) or "\0" in os.fsdecode(value):
        raise ValueError("text")
    return os.fsdecode(value)


def _texts(value: Any) -> tuple[str, ...]:
    return tuple(map(_text, value if isinstance(value, list | tuple) else [value]))


def _flags(value: Any) -> tuple[str, ...]:
    try:
        return tuple(shlex.split(_text(value))) if isinstance(value, str) else _texts(value)
    except ValueError:
        raise ValueError("a list of flags, or text with balanced quotes") from None


def _arch(value: Any) -> str:
    if not re.fullmatch(r"sm_\d{2,3}[af]?|gfx[0-9a-f]{3,4}|pocl", _text(value)):
        raise ValueError("an architecture such as 'sm_90', 'gfx90a' or 'pocl'")
    return _text(value)


_READERS: dict[str, Callable[[Any], Any]] = {
    "includes": _texts,
    "headers": _texts,
    "compiler": _text,
    "compiler_flags": _flags,
    "verbose": _boolean,
    "okl/include_paths": _texts,
    "okl/add_barriers": _boolean,
    "okl/enabled": _boolean,
    "launch_bounds": _sizes,
    "min_blocks": _integer(0),
    "work_group_size": _choice("required", "hint"),
    "specialize": _boolean,
    "optimize": _boolean,
    "vectorize": _integer(0),
    "cluster": _sizes,
    "persistent": _boolean,
    "swizzle": _choice(*SWIZZLES),
    "raster": _choice(*RASTERS),
    "arch": _arch,
}
# OCCA's switches for what okl_py always does.
_WITHOUT_EFFECT = ("mode", "serial/include_std", "kernel/include_occa", "okl/strict_headers")
