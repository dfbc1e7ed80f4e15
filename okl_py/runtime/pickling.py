"""How a kernel travels to another process, as it does to the workers of a `multiprocessing` pool."""

from __future__ import annotations

import pickle
from typing import Any, NoReturn

from okl_py.diagnostics import OklError
from okl_py.runtime import cache
from okl_py.runtime.building import builds
from okl_py.runtime.memory.device_memory import AnyDevice

MethodCalls = list[tuple[str, tuple[Any, ...]]]
"""The name and the arguments of each method that is to be called on a kernel once it is built."""


def reduced(
    kind: type, device: AnyDevice, request: builds.BuildRequest, built: cache.Built, later_calls: MethodCalls
) -> tuple[Any, ...]:
    """The result of `__reduce__` for a kernel of the class `kind`.

    The state is a pickle inside the pickle, so that `_unpickled` can catch the failure to open its device.
    """
    return _unpickled, (kind, pickle.dumps((device, request, _platform(request), built, later_calls)))


def _platform(request: builds.BuildRequest) -> tuple[str, str]:
    """What two processes must have in common for one to run the other's binary."""
    return cache.compiler_identity(), request.driver.identity


def _unpickled(kind: type, state: bytes) -> Any:
    """Restore a kernel, and build it again if its binary does not suit this process."""
    try:
        device, request, platform, built, later_calls = pickle.loads(state)
        kernel = kind(device, request, built if platform == _platform(request) else None)
        for method, arguments in later_calls:
            getattr(kernel, method)(*arguments)
    except OklError as error:
        return _UnavailableKernel(error)
    return kernel


class _UnavailableKernel:
    """Stands in for a kernel that could not be restored, and raises the error when it is used.

    An error during unpickling would kill a worker of a `multiprocessing` pool, and the pool would hang.
    """

    def __init__(self, error: OklError) -> None:
        self._error = error

    def __call__(self, /, *arguments: Any, **named: Any) -> NoReturn:
        raise self._error

    def __getattr__(self, name: str) -> NoReturn:
        raise AttributeError(name) if name.startswith("_") else self._error
