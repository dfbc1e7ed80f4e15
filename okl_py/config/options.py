"""Build properties, parsed once into a frozen and typed object."""

from __future__ import annotations

import math
import os
import re
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from numbers import Integral, Real
from typing import Any

from okl_py import system
from okl_py.config import paths
from okl_py.config.occa_keys import for_kernel, is_occas
from okl_py.config.properties import Properties, section
from okl_py.diagnostics import TranslationError, did_you_mean, warn

MODES = ("CUDA", "HIP", "OpenCL", "OpenMP", "Serial", "Check", "SYCL")
SWIZZLES = (1, 2, 4, 8)
RASTERS = ("x", "y", "auto")
_FAST_MATH = re.compile(
    r"--?use_fast_math|-Ofast|-f(fast|associative)-math|-cl-fast-relaxed-math|-(f|cl-)unsafe-math-optimizations"
)
_AMD_TARGET = r"gfx[0-9a-f]{3,4}(:sramecc[+-](:xnack[+-])?|:xnack[+-](:sramecc[+-])?)?"
"""A target ID: a processor, and perhaps the setting of each of two features."""
_FUSING = re.compile(r"(?<!\S)(?:--?fmad[= ]|-ffp-contract=|-ffp-model=(?=strict))(\w+)")
_NO_SPECIAL_VALUES = re.compile(
    r"-Ofast|-ffast-math|-cl-fast-relaxed-math|-fno-honor-(nans|infinities)|-ffp-model=(fast|aggressive)"
    r"|-(f|cl-)(unsafe-math-optimizations|no-signed-zeros|finite-math-only)"
)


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
    libraries: tuple[tuple[str, str], ...] = ()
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
    block_shape: tuple[int, ...] | None = None
    iterations: tuple[int, ...] | None = None
    stage: tuple[int, ...] | None = None
    coarsen: tuple[int, ...] = (0,)
    pack: int = 0
    positions: int = 0
    bins: int | None = None
    simd: int | None = None
    unroll_trips: int = 0
    pad: int | None = None
    prefetch: bool | None = None
    interchange: bool | None = None
    post_updates: bool | None = None
    tensor_cores: bool | None = None
    fp_contract: bool = True
    reassociate: bool = False
    fast_math: bool = False
    autotune: bool | str | None = None
    cluster: tuple[int, ...] | None = None
    persistent: bool = False
    swizzle: int = 1
    raster: str = "auto"
    arch: str | None = None
    long_long: bool = system.HAS_SHORT_LONG

    @property
    def ignores_special_values(self) -> bool:
        """Whether a flag lets the backend's compiler assume that there are no infinities, NaNs or negative zeros."""
        return any(map(_NO_SPECIAL_VALUES.fullmatch, self.compiler_flags))

    @classmethod
    def parse(cls, properties: Properties, mode: str) -> Options:
        """The environment is read here, so that equal options mean equal builds."""
        flat = for_kernel(properties, mode)
        fields: dict[str, Any] = {"specialize": os.environ.get("OKL_SPECIALIZE", "") not in ("", "0")}
        if autotune := os.environ.get("OKL_AUTOTUNE"):
            fields["autotune"] = {"auto": None, "background": autotune, "0": False, "false": False}.get(autotune, True)
        for key, value in flat.items():
            if key in _READERS:
                if value is not None:
                    fields[key.removeprefix("okl/")] = _read(key, value, _READERS[key])
            elif key in _SECTIONS:
                raise TranslationError(f"the property '{key}' must be a dict, not {value!r}")
            elif not key.startswith(tuple(f"{name}/" for name in _SECTIONS)) and not is_occas(key, value):
                known = {name.removeprefix("okl/"): name for name in (*_READERS, *_SECTIONS)}
                head = key.removeprefix("okl/").partition("/")[0]
                hint = did_you_mean(known.get(head, key), known.values()) or did_you_mean(head, known)
                warn(f"unknown property '{key}'{hint}")
        options = _with_occas(cls(**fields), flat, mode)
        defines = _flag_defines(options.compiler_flags)
        for name, value in section(flat, "defines").items():
            defines[name] = _read(f"defines/{name}", value, _macro_text)
        libraries = _libraries(flat)
        folders = (*paths.folders_in("OCCA_INCLUDE_PATH"), *options.include_paths)
        return replace(
            options,
            fp_contract=fields.get("fp_contract", _flags_allow_fusing(options.compiler_flags)),
            reassociate=fields.get("reassociate", any(map(_FAST_MATH.fullmatch, options.compiler_flags))),
            defines=tuple(defines.items()),
            libraries=libraries,
            includes=tuple(paths.expand(path, libraries) for path in options.includes),
            include_paths=tuple(paths.expand(folder, libraries) for folder in folders),
        )


def kernel_file(path: str | os.PathLike[str], properties: Properties, mode: str) -> str:
    """The file that the path of a kernel's source names."""
    if not isinstance(path, str | os.PathLike):
        raise TranslationError(f"the path of a source is text or a path, not {path!r}")
    return paths.find_kernel_file(path, _libraries(for_kernel(properties, mode)))


def _libraries(flat: dict[str, Any]) -> tuple[tuple[str, str], ...]:
    given = section(flat, "okl/libraries").items()
    return tuple((name, paths.expand(_read(f"okl/libraries/{name}", folder, _text))) for name, folder in given)


def _with_occas(options: Options, flat: dict[str, Any], mode: str) -> Options:
    """Add what OCCA's properties for one backend say."""

    def read(key: str, reader: Callable[[Any], Any], default: Any) -> Any:
        return default if flat.get(key) is None else _read(key, flat[key], reader)

    if mode == "CUDA" and section(flat, "arch"):
        major, minor = _read("arch/major", flat.get("arch/major"), _integer(1)), read("arch/minor", _integer(0), 0)
        return replace(options, arch=options.arch or _read("arch", f"sm_{major}{minor}", _arch))
    if mode == "HIP":
        flags = read("hipcc_compiler_flags", _flags, ())
        targets = [flag for flag in flags if re.fullmatch(f"--offload-arch={_AMD_TARGET}", flag)][:1]
        arch = targets[0].partition("=")[2] if targets else options.arch
        others = [flag for flag in flags if flag not in targets]
        return replace(options, arch=arch, compiler_flags=(*options.compiler_flags, *others))
    if mode == "OpenCL":  # The output enables cl_khr_fp64 by itself, and only if it needs it.
        names = [name for name in section(flat, "extensions") if read(f"extensions/{name}", _boolean, False)]
        pragmas = [f"#pragma OPENCL EXTENSION {name} : enable" for name in names if name != "cl_khr_fp64"]
        return replace(options, headers=(*pragmas, *options.headers))
    if mode in ("Serial", "OpenMP", "Check"):
        return replace(options, compiler_flags=(*options.compiler_flags, *read("compiler_linker_flags", _flags, ())))
    return options


def _flag_defines(flags: tuple[str, ...]) -> dict[str, str]:
    """OCCA leaves unknown names to the backend's compiler, so its users set some with -D there."""
    texts = [flag[2:] or after for flag, after in zip(flags, (*flags[1:], ""), strict=False) if flag[:2] == "-D"]
    return dict(map(split_define, texts))


def _flags_allow_fusing(flags: tuple[str, ...]) -> bool:
    """As in a compiler, the last flag about fusing counts."""
    said = _FUSING.findall(" ".join(flags))
    return not said or said[-1] not in ("false", "off", "strict")


def split_define(text: str) -> tuple[str, str]:
    """Split `NAME=VALUE` as a compiler's -D does."""
    name, equals, value = text.partition("=")
    return name.strip(), value if equals else "1"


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


def _boolean_or_count(value: Any) -> int:
    try:
        return _boolean(value) if value in (True, False) else _integer(2)(value)
    except ValueError:
        raise ValueError("true, false or a count") from None


def _sizes(value: Any) -> tuple[int, ...]:
    sizes = value if isinstance(value, list | tuple) else [value]
    if not 1 <= len(sizes) <= 3:
        raise ValueError("one to three sizes")
    return tuple(map(_integer(1), sizes))


def _factors(value: Any) -> tuple[int, ...]:
    factors = value if isinstance(value, list | tuple) else [value]
    if not 1 <= len(factors) <= 2:
        raise ValueError("one or two integers")
    return tuple(map(_integer(0), factors))


def _staging(value: Any) -> tuple[int, ...]:
    """The trips and the buffers. Zero leaves either to the step."""
    with suppress(ValueError):
        if len(numbers := (0,) if value is True else _factors(value)) <= 2:
            return (*numbers, 0)[:2]
    raise ValueError("true, a count of trips, or a list of that and a count of buffers")


def _or_off(reader: Callable[[Any], tuple[int, ...]]) -> Callable[[Any], tuple[int, ...]]:
    def read(value: Any) -> tuple[int, ...]:
        try:
            return () if isinstance(value, Integral) and not value else reader(value)
        except ValueError as wanted:
            raise ValueError(f"false or {wanted}") from None

    return read


def _or_automatic(reader: Callable[[Any], Any]) -> Callable[[Any], Any]:
    def read(value: Any) -> Any:
        try:
            return None if value == "auto" else reader(value)
        except ValueError as wanted:
            raise ValueError(f"'auto' or {wanted}") from None

    return read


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
        return tuple(system.split_words(_text(value))) if isinstance(value, str) else _texts(value)
    except ValueError:
        raise ValueError("a list of flags, or text with balanced quotes") from None


def _vector_bits(value: Any) -> int:
    if isinstance(value, bool) or value in (128, 256, 512):
        return value if isinstance(value, bool) else int(value)
    raise ValueError("true, false, or the bits of a vector: 128, 256 or 512")


def _arch(value: Any) -> str:
    if not re.fullmatch(rf"sm_\d{{2,3}}[af]?|{_AMD_TARGET}|pocl|sse2|avx2|avx512|neon", _text(value)):
        raise ValueError("an architecture such as 'sm_90', 'gfx90a', 'gfx942:xnack-', 'pocl' or 'avx2'")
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
    "block_shape": _or_automatic(_or_off(_sizes)),
    "iterations": _or_automatic(_or_off(_sizes)),
    "stage": _or_automatic(_or_off(_staging)),
    "coarsen": _factors,
    "pack": _integer(0),
    "positions": _integer(0),
    "bins": _or_automatic(_boolean_or_count),
    "simd": _or_automatic(_vector_bits),
    "unroll_trips": _integer(0),
    "pad": _or_automatic(_integer(0)),
    "prefetch": _or_automatic(_boolean),
    "interchange": _or_automatic(_boolean),
    "post_updates": _or_automatic(_boolean),
    "tensor_cores": _or_automatic(_boolean),
    "fp_contract": _boolean,
    "reassociate": _boolean,
    "fast_math": _boolean,
    "autotune": _or_automatic(_choice(True, False, "background")),
    "cluster": _sizes,
    "persistent": _boolean,
    "swizzle": _choice(*SWIZZLES),
    "raster": _choice(*RASTERS),
    "arch": _arch,
    "long_long": _boolean,
}
_SECTIONS = ("defines", "okl/libraries")
