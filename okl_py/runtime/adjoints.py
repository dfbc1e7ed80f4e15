"""An adjoint as its caller sees it: a kernel that finds its own work arrays, and refuses arrays that overlap."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from typing import Any, NamedTuple

from okl_py.diagnostics import LaunchError
from okl_py.runtime.arrays import tensors
from okl_py.runtime.calls import describing
from okl_py.runtime.calls.dims import Dims
from okl_py.runtime.drivers.base import View
from okl_py.runtime.kernel import Kernel
from okl_py.runtime.memory.device_memory import Memory

_Extent = tuple[bool, int, int]
"""Whether an array is in the device's memory, its address there or on the host, and its bytes."""


class Role(NamedTuple):
    """What one parameter of a derived kernel is for."""

    name: str
    role: str
    """`original`, `tangent` or `gradient`; `work` for scratch memory; or `length`, for a count of elements."""
    of: str
    """The parameter of the original kernel that it belongs to."""
    copies: int
    """How many times as long as that one a work array is."""

    @classmethod
    def like(cls, parameter: Any) -> Role:
        """The same record as the translator's, which a cached build does not import."""
        return cls(parameter.name, parameter.role, parameter.of, parameter.copies)

    @property
    def is_hidden(self) -> bool:
        return self.role in ("work", "length")


class Adjoint(Kernel):
    """It shares the binary and the contests of `whole`, which takes work arrays and their lengths as last arguments."""

    def __init__(self, whole: Kernel, roles: list[Role], outputs: Collection[str]) -> None:
        """`outputs` names the arrays that the original kernel writes."""
        vars(self).update(vars(whole))
        self._whole, self._roles, self._outputs = whole, roles, outputs
        self._work = [role for role in roles if role.is_hidden]
        count = len(roles) - len(self._work)
        self._slots, self._names = whole._slots[:count], whole._names[:count]
        self._keywords = dict(list(whole._keywords.items())[:count])
        self._dims = Dims(self.name, self._slots)
        self.__signature__ = describing.signature(self._slots)
        self.__doc__ = describing.docstring(self._built.loadable, self._slots, self._dims)
        self._arrays = [at for at, slot in enumerate(self._slots) if slot.parameter.is_pointer]
        self._exclusive = {at for at, role in enumerate(roles) if role.role == "gradient" or role.name in outputs}
        """The positions of the arrays that must overlap no other."""

    def __reduce__(self) -> tuple[Any, ...]:
        return _unpickled, (self._whole, self._roles, self._outputs)

    def _forget_fast_path(self) -> None:
        self._whole._forget_fast_path()

    @tensors.untraced
    def __call__(self, /, *arguments: Any, **named: Any) -> None:
        try:
            bound = self._bind(arguments, named) if named or len(arguments) != len(self._names) else arguments
            extents = {at: self._extent(at, bound[at]) for at in self._arrays}
            self._check_overlaps(extents)
            hidden = [self._hidden_argument(role, bound, extents) for role in self._work]
        except LaunchError as error:
            raise self._failure(error) from None
        self._whole(*bound, *hidden)

    def _extent(self, at: int, array: Any) -> _Extent:
        """The commonest arrays are only measured here, and are checked by the call that follows."""
        driver, slot = self._request.driver, self._slots[at]
        if type(array) is Memory and array._allocation.direct_space is driver.space:
            return True, array._address, array.nbytes
        is_drivers_own = type(array) is driver.array_type
        if is_drivers_own and array.flags.c_contiguous:
            return True, array.data.ptr, array.nbytes
        try:
            found = slot.pointer(array, driver)
        except LaunchError as error:
            raise LaunchError(f"the argument '{slot.parameter.name}' ({slot.parameter.declaration}) {error}") from None
        if isinstance(found, View):
            return True, found.address, found.nbytes
        return driver.shares_host_memory, found.ctypes.data, found.nbytes

    def _check_overlaps(self, extents: dict[int, _Extent]) -> None:
        """The adjoint is that of a call in which no array that is written can be reached by a second name."""
        reaching: list[tuple[int, int]] = []
        """The end and the position of each array that starts before this one, and has not ended."""
        side = False
        for (is_on_device, start, nbytes), at in sorted((extent, at) for at, extent in extents.items() if extent[2]):
            reaching = [each for each in reaching if each[0] > start] if is_on_device == side else []
            for _, other in reaching:
                if at in self._exclusive or other in self._exclusive:
                    first, second = (self._names[each] for each in sorted((at, other)))
                    raise LaunchError(
                        f"the arguments '{first}' and '{second}' overlap; an adjoint needs each gradient, "
                        "and each array that the original writes, to have memory of its own"
                    )
            reaching.append((start + nbytes, at))
            side = is_on_device

    def _hidden_argument(self, role: Role, bound: Sequence[Any], extents: dict[int, _Extent]) -> Any:
        """The work array for a null pointer is null too, since the kernel may test it."""
        at = self._names.index(role.of)
        dtype = self._slots[at].dtype
        assert dtype is not None
        length = extents[at][2] // dtype.itemsize
        if role.role == "length":
            return length
        return None if bound[at] is None else self.device.empty(role.copies * length, dtype)


def _unpickled(whole: Any, roles: list[Role], outputs: Collection[str]) -> Any:
    """What stands in for a kernel that could not be restored stands in for its adjoint too."""
    return Adjoint(whole, roles, outputs) if isinstance(whole, Kernel) else whole
