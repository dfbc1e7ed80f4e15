"""A built kernel, and the general path of a call.

The first call generates a fast path (see calls/binder.py), which hands back here whatever it does not recognise. Only
the general path words errors about arguments, copies host arrays, and reports to recordings and profiles.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from numbers import Integral
from typing import Any

import numpy as np

from okl_py.diagnostics import LaunchError, OklError, did_you_mean
from okl_py.runtime import cache, pickling, watching
from okl_py.runtime.arrays import tensors
from okl_py.runtime.arrays.host_arrays import HostArray
from okl_py.runtime.autotune import background
from okl_py.runtime.autotune.contested import ContestedNest, contest_info, contested_nests
from okl_py.runtime.building import builds
from okl_py.runtime.calls import describing
from okl_py.runtime.calls.arguments import Slot
from okl_py.runtime.calls.binder import Binder
from okl_py.runtime.calls.dims import Dims
from okl_py.runtime.calls.host_code import HostCode
from okl_py.runtime.calls.specializations import Specializations, SpecializedOrContested
from okl_py.runtime.calls.staging import check_overlaps, staged
from okl_py.runtime.drivers.base import View
from okl_py.runtime.drivers.launching import Run, Shape
from okl_py.runtime.memory.device_memory import AnyDevice
from okl_py.shapes import fits, padded


def shape_of(sizes: Any, what: str, least: int = 1) -> Shape:
    """Check the one to three sizes that a user gave for `what`, and pad them to three."""
    listed = list(sizes) if isinstance(sizes, tuple | list) else [sizes]
    if not 1 <= len(listed) <= 3 or not all(isinstance(size, Integral) and int(size) >= least for size in listed):
        raise LaunchError(f"{what} takes one to three integers of at least {least}, not {sizes!r}")
    return padded(map(int, listed))


class Kernel:
    """A kernel that is built for a device. Call it with the kernel's arguments, by position or by name."""

    def __init__(self, device: AnyDevice, request: builds.BuildRequest, built: cache.Built | None = None) -> None:
        self.device = device
        self.name = self.__name__ = request.name
        self._request = request
        self._slots: list[Slot] = []
        self._keywords: dict[str, str] = {}
        """Each parameter's name in the source, by its name in Python."""
        self._dims = Dims(self.name, [])
        self._has_fast_path = False
        self._binder: Binder | None = None
        self._hints: list[Shape] = []
        self._contested: dict[str, ContestedNest] = {}
        self._specializations: dict[str, Specializations] = {}
        self._built = built or self._build()
        self._load(self._built)

    def _build(self) -> cache.Built:
        return builds.build(self._request)

    def _load(self, built: cache.Built) -> None:
        driver, loadable = self._request.driver, built.loadable
        self.source: str = loadable.source
        self._info = loadable.info
        self._slots = [Slot(parameter) for parameter in loadable.parameters]
        self._names = [parameter.name for parameter in loadable.parameters]
        self._keywords = dict(zip(describing.python_names(self._slots), self._names, strict=True))
        self._dims = Dims(self.name, self._slots)
        self.__signature__ = describing.signature(self._slots)
        self.__doc__ = describing.docstring(loadable, self._slots, self._dims)
        self._functions = {function.entry.symbol: function for function in driver.load(built.binary, loadable.entries)}
        self._specializations = {
            symbol: Specializations(self._request, built.inputs, function)
            for symbol, function in self._functions.items()
            if function.entry.block is None
        }
        self._contested = contested_nests(self._request, None, built, self._functions, self._forget_fast_path)
        self._functions |= self._contested
        self._runners: dict[str, Run] = {symbol: function.run for symbol, function in self._functions.items()}
        self._selectors: dict[str, Specializations | SpecializedOrContested] = {**self._specializations}
        """What chooses the binary for each launch of a symbol, where that depends on the block."""
        if self._request.options.specialize:
            self._use_specializations()
        self._host_code = HostCode(driver, loadable, self._functions, self._selectors)
        self._has_fast_path = not driver.inspects_arguments

    def _use_specializations(self) -> None:
        """Let each launch look for a specialised binary first, even if it is large enough for a contest."""
        for symbol, contest in self._contested.items():
            specializations = self._specializations.get(contest.as_written.entry.symbol)
            if specializations and symbol not in self._selectors:
                self._selectors[symbol] = SpecializedOrContested(contest, specializations)
                self._forget_fast_path()
        self._runners |= {symbol: selector.run for symbol, selector in self._selectors.items()}

    def __repr__(self) -> str:
        return f"<Kernel {self.name}({', '.join(slot.parameter.name for slot in self._slots)}) on {self.device.mode}>"

    def __reduce__(self) -> tuple[Any, ...]:
        """Pickle the binary too, so that the kernel stays the same whatever has become of its source files."""
        kind = next(base for base in type(self).__mro__ if "_load" in vars(base))  # Not the class of the fast path.
        return pickling.reduced(kind, self.device, self._request, self._built, self._later_calls())

    def _later_calls(self) -> pickling.MethodCalls:
        """The method calls that bring a newly built kernel to this one's state."""
        return [("inner_dim_hint", block) for block in self._hints]

    @tensors.untraced
    def __call__(self, /, *arguments: Any, **named: Any) -> None:
        """Generate the fast path and call it. If there is one, this runs only for the first call."""
        if not self._has_fast_path:
            return self._general(*arguments, **named)
        self._binder = binder = Binder(
            self._slots,
            self._dims,
            self._request.driver,
            self._built.loadable.launcher,
            self._functions,
            **self._host_code.globals,
            runners=self._runners,
            run_all=self._host_code.run,
            general=self._general,
            failure=self._failure,
        )
        # Later calls go straight there. Python looks for __call__ on the class, not on the instance.
        self.__class__ = type("Kernel", (Kernel,), {"__call__": staticmethod(binder.call), "__module__": __name__})
        return binder.call(*arguments, **named)

    def _forget_fast_path(self) -> None:
        """Let the next call generate another, which has the winner of a contest pasted in."""
        self.__class__ = Kernel

    @tensors.untraced
    def _general(self, /, *arguments: Any, **named: Any) -> None:
        """The general path, which takes any arguments. A call by keyword is made again by position."""
        try:
            bound = self._bind(arguments, named)
            if not named:
                self._call(bound)
        except (LaunchError, RecursionError) as error:
            raise self._failure(error) from None
        if named:
            self(*bound)
        elif self._binder:
            self._binder.learn(bound)

    def _failure(self, error: LaunchError | RecursionError) -> OklError:
        """The error that a user sees for a failed call, which names the kernel."""
        cause = error if isinstance(error, LaunchError) else LaunchError("its host code recurses too deeply")
        return cause.within(f"kernel '{self.name}'")

    @property
    def dtypes(self) -> dict[str, np.dtype[Any] | None]:
        """The dtype of each parameter, or of what it points at, by name and in order."""
        return {slot.parameter.name: slot.dtype for slot in self._slots}

    @property
    def info(self) -> list[dict[str, Any]]:
        """For each nest: what `okl explain` says, what the compiled code uses, its specializations and contests."""
        nests = []
        for nest in self._info:
            resources = self._functions[nest["symbol"]].resources()
            variants = self._specialized_binaries(nest)
            nests.append({**nest, **resources, "variants": variants, **contest_info(nest, self._contested)})
        return nests

    def _specialized_binaries(self, nest: dict[str, Any]) -> list[dict[str, Any]]:
        """Describe each binary that was built for one shape of block, from whichever variant of a nest."""
        symbols = dict.fromkeys(variant["symbol"] for variant in (nest, *nest["alternatives"]))
        return [
            {"symbol": function.entry.symbol, "block": function.entry.block, **function.resources()}
            for symbol in symbols
            if symbol in self._specializations
            for function in self._specializations[symbol].built
        ]

    def finish_tuning(self) -> None:
        """Wait until the contenders are built, for the sizes launched so far. Later launches then choose among them."""
        specialized = [nest.contested for each in self._specializations.values() for nest in each.built]
        background.wait_for([nest.roster for each in (self._contested, *specialized) for nest in each.values()])

    def inner_dim_hint(self, x: int, y: int = 1, z: int = 1) -> None:
        """Build now, for each nest whose block comes from arguments, a binary for this one shape."""
        block = shape_of((x, y, z), "inner_dim_hint")
        for symbol, specializations in self._specializations.items():
            function = self._functions[symbol]
            if (bound := function.entry.bound) and not fits(block, bound):
                raise LaunchError(f"kernel '{self.name}': the block {block} exceeds the bound {tuple(bound)}")
            function.check_device(block)
            specializations.hint(block)
            self._use_specializations()
        if block not in self._hints:
            self._hints.append(block)

    def set_run_dims(self, outer: Any, inner: Any) -> None:
        """Set the grid and block of a native kernel."""
        raise LaunchError(
            f"kernel '{self.name}' takes its grid and block from its loops; set_run_dims is for native kernels"
        )

    def _bind(self, arguments: tuple[Any, ...], named: dict[str, Any]) -> list[Any]:
        """All arguments in the parameters' order. A call by keyword may leave out sizes that a `@dim` implies."""
        names = self._names
        given = self._by_name(arguments, named)
        if named and len(given) < len(names):
            given |= self._dims.inferred(given)
        if len(given) < len(names) or len(arguments) > len(names):
            absent = next((name for name in names if name not in given), None)
            detail = f"; '{absent}' is missing" if absent else ""
            if named and absent in self._dims.names:
                detail += ", and does not follow from the shape of an array that has all the axes of its @dim"
            raise LaunchError(
                f"takes {len(names)} argument(s) ({', '.join(names)}), not {len(arguments) + len(named)}{detail}"
            )
        return [given[name] for name in names]

    def _by_name(self, arguments: Sequence[Any], named: dict[str, Any]) -> dict[str, Any]:
        """The arguments that are given, by the names that their parameters have in the source."""
        given = dict(zip(self._names, arguments, strict=False))
        for keyword, value in named.items():
            if (name := self._keywords.get(keyword, keyword)) not in self._names:
                raise LaunchError(f"there is no parameter '{name}'{did_you_mean(name, self._keywords)}")
            if name in given:
                raise LaunchError(f"the argument '{name}' is given twice")
            given[name] = value
        return given

    def _call(self, arguments: list[Any]) -> None:
        self._launch_checked(self._slots, arguments, self._host_code.run)

    def _checked(self, slots: Sequence[Slot], arguments: list[Any]) -> list[Any]:
        """Check the arguments. A number comes back as host code takes it, and an array as a `View` or NumPy's."""
        driver, values = self._request.driver, []
        for slot, argument in zip(slots, arguments, strict=True):
            try:
                values.append(slot.pointer(argument, driver) if slot.parameter.is_pointer else slot.value(argument))
            except LaunchError as error:
                raise LaunchError(
                    f"the argument '{slot.parameter.name}' ({slot.parameter.declaration}) {error}"
                ) from None
        if self._dims.arrays:
            self._dims.check(arguments, values)
        return values

    def _launch_checked(self, slots: Sequence[Slot], arguments: list[Any], launch: Callable[[list[Any]], None]) -> None:
        """Check the arguments, bring host arrays to the device, and call `launch` with addresses for arrays."""
        with watching.watched(self._request.driver, self.name) as call:
            values = self._checked(slots, arguments)
            pointers = [at for at, slot in enumerate(slots) if slot.parameter.is_pointer]
            _note_libraries(call, [(slots[at], arguments[at], values[at]) for at in pointers])
            with staged(call, [(slots[at].parameter, values[at]) for at in pointers]) as call.views:
                for at, view in zip(pointers, call.views, strict=True):
                    values[at] = self._address_of(view)
                if not call.is_held:
                    tensors.note_writes(call.written)
                launch(values)

    def _address_of(self, view: View) -> int:
        return view.address


def _note_libraries(call: watching.KernelCall, pointers: Sequence[tuple[Slot, Any, View | HostArray]]) -> None:
    """Note which of a call's arrays are PyTorch's tensors, and which are in use on another library's stream."""
    for slot, argument, array in pointers:
        if (tensor := argument if tensors.is_tensor(argument) else getattr(array, "tensor", None)) is not None:
            call.tensors.append(tensor)
            if slot.parameter.is_written:
                call.written.append(tensor)
        if isinstance(array, View) and array.stream is not None:
            call.borrowed.append(argument)


# What the rest of the package may ask of a kernel, beside what users may.


def origin(kernel: Kernel) -> tuple[builds.BuildRequest, cache.Built]:
    """The request from which a kernel was built, and the result of that build."""
    return kernel._request, kernel._built


def interface(kernel: Kernel) -> tuple[dict[str, Slot], Dims]:
    """A kernel's parameters, by their names in Python, and the shapes that their `@dim` attributes give."""
    return dict(zip(kernel._keywords, kernel._slots, strict=True)), kernel._dims


def by_name(kernel: Kernel, arguments: Sequence[Any], named: dict[str, Any]) -> dict[str, Any]:
    """The arguments that a call gives, by the names that their parameters have in Python."""
    given = kernel._by_name(arguments, named)
    return {keyword: given[name] for keyword, name in kernel._keywords.items() if name in given}


def checked_arguments(kernel: Kernel, arguments: Sequence[Any]) -> list[tuple[Slot, Any]]:
    """Pair each argument with its parameter. They are checked as in a call, but nothing is launched."""
    bound = kernel._bind(tuple(arguments), {})
    values = kernel._checked(kernel._slots, bound)
    check_overlaps([(slot.parameter, value) for slot, value in zip(kernel._slots, values, strict=True)])
    return list(zip(kernel._slots, bound, strict=True))
