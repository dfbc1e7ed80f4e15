"""OCCA's ways with properties: the keys that it and its programs add, and the sections for modes and objects."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from okl_py.config.properties import Properties, flatten, section

_WITH_EFFECT = ("arch/major", "arch/minor", "hipcc_compiler_flags", "compiler_linker_flags", "extensions")
"""`Options` gives these their meaning. Here and below, a key stands for those under it too."""

_WITHOUT_EFFECT = (
    # Switches for what okl_py always does, or never needs.
    "serial/include_std", "include_occa", "link_occa", "okl/strict_headers", "okl/validate", "okl/restrict",
    "type_validation", "silent", "functions", "sys/safe_rmrf",
    # How OCCA calls a compiler.
    "compiler_env_script", "compiler_flag_arch", "compiler_language", "compiler_shared_flags", "compiler_vendor",
    "linker_flags",
    # What OCCA records about a build.
    "hash", "vendor", "build", "version", "date", "human_date", "launcher", "dependencies", "metadata", "props",
    # For devices, memory and streams. Programs give one object to those and to their kernels.
    "mode", "device_id", "platform_id", "device", "memory", "stream", "wrapped", "host", "unified", "attached_host",
    "use_host_pointer", "own_host_pointer", "async", "nonblocking",
    # libParanumal and nekRS set these.
    "header", "flags", "kernelNameSuffix", "mapped", "cuda/mapped", "hip/mapped", "opencl/mapped",
)  # fmt: skip


def is_occas(key: str, value: object) -> bool:
    if key == "include_paths":  # nekRS sets an empty one. Any other is a slip for `okl/include_paths`.
        return value in (None, [])
    return any(f"{key}/".startswith(f"{name}/") for name in (*_WITH_EFFECT, *_WITHOUT_EFFECT))


def for_kernel(properties: Properties, mode: str) -> dict[str, Any]:
    """A build's properties on one mode. Those under `kernel` are defaults for the rest."""
    return _for_object(flatten(properties), "kernel", mode)


def for_device(flat: Mapping[str, Any], mode: str) -> dict[str, Any]:
    """A device's own properties on one mode. Those under `device` are defaults for the rest."""
    return {key: value for key, value in _for_object(flat, "device", mode).items() if not key.startswith("kernel/")}


def kernel_defaults(flat: Mapping[str, Any], mode: str) -> dict[str, Any]:
    """What a device's properties say about every build."""
    shared = {key: value for key, value in _for_mode(flat, mode).items() if is_for_any_object(key, value)}
    return shared | _section(flat, "kernel", mode)


def is_for_any_object(key: str, value: object) -> bool:
    return key == "verbose" or is_occas(key, value)


def _for_object(flat: Mapping[str, Any], name: str, mode: str) -> dict[str, Any]:
    outside = {key: value for key, value in _for_mode(flat, mode).items() if not key.startswith(f"{name}/")}
    return _section(flat, name, mode) | outside


def _section(flat: Mapping[str, Any], name: str, mode: str) -> dict[str, Any]:
    """The properties under `<name>`, overridden by `<name>/modes/<mode>`, and those by `modes/<mode>/<name>`."""
    return _for_mode(section(flat, name), mode) | section(_of_mode(flat, mode), name)


def _for_mode(flat: Mapping[str, Any], mode: str) -> dict[str, Any]:
    """Let the properties under `modes/<mode>` override the others, and drop those of other modes."""
    return {key: value for key, value in flat.items() if not key.startswith("modes/")} | _of_mode(flat, mode)


def _of_mode(flat: Mapping[str, Any], mode: str) -> dict[str, Any]:
    split = [(*key.partition("/"), value) for key, value in section(flat, "modes").items()]
    return {key: value for name, _, key, value in split if name.lower().replace("dpcpp", "sycl") == mode.lower()}
