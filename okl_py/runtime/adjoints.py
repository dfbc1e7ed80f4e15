"""Derivatives as their callers see them: kernels that find their own work arrays, and refuse arrays that do not fit."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Collection, Iterator, Sequence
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


class DerivedKernel(Kernel, ABC):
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
        self._originals = {at: self._names.index(roles[at].of) for at in self._arrays if roles[at].role != "original"}
        """For the position of each array of derivatives, that of its original."""

    def __reduce__(self) -> tuple[Any, ...]:
        return _unpickled, (type(self), self._whole, self._roles, self._outputs)

    def _forget_fast_path(self) -> None:
        self._whole._forget_fast_path()

    @tensors.untraced
    def __call__(self, /, *arguments: Any, **named: Any) -> None:
        try:
            bound = self._bind(arguments, named) if named or len(arguments) != len(self._names) else arguments
            extents = {at: self._extent(at, bound[at]) for at in self._arrays}
            self._check_sizes(bound, extents)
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

    def _check_sizes(self, bound: Sequence[Any], extents: dict[int, _Extent]) -> None:
        """The kernel reaches each element of a derivative whose original it reaches, and tests none for null."""
        for at, original in self._originals.items():
            slot = self._slots[at]
            assert slot.dtype is not None
            given = extents[at][2] // slot.dtype.itemsize
            needed = extents[original][2] // slot.dtype.itemsize if original in extents else 1
            if given < needed and (slot.parameter.is_read or slot.parameter.is_written):
                name, of = self._names[at], self._names[original]
                found = "is None" if bound[at] is None else f"has {given} element(s)"
                cure = "" if of in self._outputs else f"; if its derivative does not matter, leave '{of}' out of wrt"
                raise LaunchError(f"the argument '{name}' {found}, but needs {needed} element(s) to match '{of}'{cure}")

    @abstractmethod
    def _check_overlaps(self, extents: dict[int, _Extent]) -> None:
        """Refuse the arrays that overlap in a way that this kind of derivative cannot follow."""

    def _overlap(self, pair: tuple[int, int], rule: str) -> LaunchError:
        first, second = (self._names[at] for at in sorted(pair))
        return LaunchError(f"the arguments '{first}' and '{second}' overlap; {rule}")

    def _hidden_argument(self, role: Role, bound: Sequence[Any], extents: dict[int, _Extent]) -> Any:
        """The work array for a null pointer is null too, since the kernel may test it."""
        at = self._names.index(role.of)
        dtype = self._slots[at].dtype
        assert dtype is not None
        length = extents[at][2] // dtype.itemsize
        if role.role == "length":
            return length
        return None if bound[at] is None else self.device.empty(role.copies * length, dtype)


class Adjoint(DerivedKernel):
    def _check_overlaps(self, extents: dict[int, _Extent]) -> None:
        """The adjoint is that of a call in which no array that is written can be reached by a second name."""
        for pair in _overlapping(extents):
            if any(at in self._originals or self._names[at] in self._outputs for at in pair):
                raise self._overlap(
                    pair,
                    "an adjoint needs each gradient, and each array that the original writes, "
                    "to have memory of its own",
                )


class Tangent(DerivedKernel):
    def _check_overlaps(self, extents: dict[int, _Extent]) -> None:
        """A write that changes a second array must change its tangent too, and must change no other."""
        partners = self._originals | {original: at for at, original in self._originals.items()}
        for first, second in _overlapping(extents):
            if not any(self._roles[at].of in self._outputs for at in (first, second)):
                continue
            if (first in self._originals) != (second in self._originals):
                raise self._overlap((first, second), "values and tangents that are written need memory of their own")
            if first not in partners and second not in partners:
                continue
            ours, theirs = (extents.get(partners.get(at, -1)) for at in (first, second))
            if not (ours and theirs and theirs[1] - ours[1] == extents[second][1] - extents[first][1]):
                others = "arrays that they belong to" if first in self._originals else "tangents of both"
                raise self._overlap((first, second), f"one is written, so the {others} must overlap in the same way")


def _overlapping(extents: dict[int, _Extent]) -> Iterator[tuple[int, int]]:
    """The positions of each two arrays that have some bytes in common."""
    reaching: list[tuple[int, int]] = []
    """The end and the position of each array that starts before this one, and has not ended."""
    side = False
    for (is_on_device, start, nbytes), at in sorted((extent, at) for at, extent in extents.items() if extent[2]):
        reaching = [each for each in reaching if each[0] > start] if is_on_device == side else []
        yield from ((other, at) for _, other in reaching)
        reaching.append((start + nbytes, at))
        side = is_on_device


def _unpickled(kind: type[DerivedKernel], whole: Any, roles: list[Role], outputs: Collection[str]) -> Any:
    """What stands in for a kernel that could not be restored stands in for its derivative too."""
    return kind(whole, roles, outputs) if isinstance(whole, Kernel) else whole
