"""The kernel that is being tuned: from a file, from text, or one that is built already."""

from __future__ import annotations

import os
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

from okl_py.config.occa_keys import for_kernel
from okl_py.config.properties import Properties, flatten
from okl_py.diagnostics import LaunchError
from okl_py.runtime.default import get_device
from okl_py.runtime.device import Device
from okl_py.runtime.kernel import Kernel, origin
from okl_py.tuning.candidates import Config


@dataclass(frozen=True)
class KernelSource:
    """What builds one kernel for any configuration. `props` are the properties that all its builds start from."""

    device: Device
    name: str
    props: Config
    _build: Callable[[Properties], Kernel]

    @classmethod
    def of(
        cls, source: Kernel | str | os.PathLike[str], name: Any, props: Properties, device: Device | None
    ) -> KernelSource:
        if isinstance(source, Kernel):
            request, device = origin(source)[0], device or source.device
            name = name or source.name
            build = partial(device.build_kernel_from_string, request.text, name, filename=request.filename)
            return cls(device, name, {**request.properties, **flatten(props)}, build)
        if not isinstance(name, str):
            raise LaunchError(f"tune takes the kernel's name after its source, not a {type(name).__name__}")
        device = device or get_device()
        if isinstance(source, str) and ("\n" in source or ("@kernel" in source and "{" in source)):
            return cls(device, name, flatten(props), partial(device.build_kernel_from_string, source, name))
        return cls(device, name, flatten(props), partial(device.build_kernel, source, name))

    def build(self, config: Config, autotune: bool = False) -> Kernel:
        return self._build(for_kernel(self.props | config, self.device.mode) | {"autotune": autotune})
