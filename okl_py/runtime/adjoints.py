"""An adjoint as its caller sees it: a kernel that finds its own work arrays, and refuses repeated arrays."""

from __future__ import annotations

from itertools import combinations
from typing import Any, NamedTuple

from okl_py.diagnostics import LaunchError
from okl_py.runtime.arrays import tensors
from okl_py.runtime.calls import describing
from okl_py.runtime.calls.dims import Dims
from okl_py.runtime.kernel import Kernel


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

    def __init__(self, whole: Kernel, roles: list[Role]) -> None:
        vars(self).update(vars(whole))
        self._whole, self._roles = whole, roles
        self._work = [role for role in roles if role.is_hidden]
        count = len(roles) - len(self._work)
        self._slots, self._names = whole._slots[:count], whole._names[:count]
        self._keywords = dict(list(whole._keywords.items())[:count])
        self._dims = Dims(self.name, self._slots)
        self.__signature__ = describing.signature(self._slots)
        self.__doc__ = describing.docstring(self._built.loadable, self._slots, self._dims)
        self._arrays = [at for at, slot in enumerate(self._slots) if slot.parameter.is_pointer]

    def __reduce__(self) -> tuple[Any, ...]:
        return _unpickled, (self._whole, self._roles)

    def _forget_fast_path(self) -> None:
        self._whole._forget_fast_path()

    @tensors.untraced
    def __call__(self, /, *arguments: Any, **named: Any) -> None:
        try:
            bound = self._bind(arguments, named) if named or len(arguments) != len(self._names) else arguments
            if len({id(bound[at]) for at in self._arrays}) < len(self._arrays):
                self._check_repeats(bound)
            hidden = [self._hidden_argument(role, bound) for role in self._work]
        except LaunchError as error:
            raise self._failure(error) from None
        self._whole(*bound, *hidden)

    def _check_repeats(self, bound: Any) -> None:
        """The adjoint is that of a call in which no array that is written has a second name."""
        for first, second in combinations(self._arrays, 2):
            if bound[first] is bound[second] and bound[first] is not None:
                pair = self._roles[first], self._roles[second]
                if any(
                    role.role == "gradient" or self._slots[at].parameter.writable
                    for at, role in zip((first, second), pair, strict=True)
                ):
                    raise LaunchError(
                        f"'{pair[0].name}' and '{pair[1].name}' are the same array; an adjoint needs each gradient, "
                        "and each array that the original may write, to be an array of its own"
                    )

    def _hidden_argument(self, role: Role, bound: Any) -> Any:
        at = self._names.index(role.of)
        slot = self._slots[at]
        assert slot.dtype is not None
        try:
            length = slot.pointer(bound[at], self._request.driver).nbytes // slot.dtype.itemsize
        except LaunchError as error:
            raise LaunchError(f"the argument '{role.of}' ({slot.parameter.declaration}) {error}") from None
        return length if role.role == "length" else self.device.empty(role.copies * length, slot.dtype)


def _unpickled(whole: Any, roles: list[Role]) -> Any:
    """What stands in for a kernel that could not be restored stands in for its adjoint too."""
    return Adjoint(whole, roles) if isinstance(whole, Kernel) else whole
