"""All the kernels of one file, from one run of the compiler."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from typing import NoReturn

from okl_py.diagnostics import TranslationError, did_you_mean
from okl_py.runtime.building import builds
from okl_py.runtime.kernel import Kernel
from okl_py.runtime.memory.device_memory import AnyDevice


class Module:
    """The kernels of a file, as attributes or by index. It iterates over their names.

    It has no public attribute of its own, so a kernel may have any name.
    """

    __slots__ = ("__dict__", "__where")

    def __init__(self, device: AnyDevice, request: builds.BuildRequest) -> None:
        if not request.options.enabled:
            raise TranslationError("native kernels are built one at a time, with buildKernel")
        built, self.__where = builds.build(request), f"{request.filename} on {device.mode}"
        for member in built.loadable.members:
            own = replace(built, loadable=replace(member, source=built.loadable.source))
            vars(self)[member.name] = Kernel(device, replace(request, name=member.name, is_whole_file=False), own)

    def __repr__(self) -> str:
        return f"<Module of {self.__where}: {', '.join(self)}>"

    def __iter__(self) -> Iterator[str]:
        return iter(vars(self))

    def __len__(self) -> int:
        return len(vars(self))

    def __getitem__(self, name: str) -> Kernel:
        kernel: Kernel = vars(self).get(name) or self.__absent(name, KeyError)
        return kernel

    def __getattr__(self, name: str) -> Kernel:
        self.__absent(name, AttributeError)

    def __absent(self, name: str, error: type[Exception]) -> NoReturn:
        hint = did_you_mean(str(name), self) or f"; it has {', '.join(self)}"
        raise error(f"the module has no kernel named {name!r}{hint}")
