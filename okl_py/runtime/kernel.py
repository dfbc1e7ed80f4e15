"""A built kernel, and what happens when it is called."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from numbers import Integral
from typing import TYPE_CHECKING, Any

import numpy as np

import okl_py.backends.host  # noqa: F401 - every launcher imports it
from okl_py.diagnostics import LaunchError, OklError, did_you_mean
from okl_py.runtime import binder, building
from okl_py.runtime.arguments import Slot
from okl_py.runtime.drivers.base import Function, Run, Shape
from okl_py.runtime.specializations import Specializations
from okl_py.runtime.staging import staged
from okl_py.shapes import fits, padded

if TYPE_CHECKING:
    from okl_py.runtime.device import Device

Launch = tuple[str, Shape, Shape, Sequence[Any]]


def shape_of(sizes: Any, what: str, least: int = 1) -> Shape:
    """One to three sizes, as three."""
    listed = list(sizes) if isinstance(sizes, tuple | list) else [sizes]
    if not 1 <= len(listed) <= 3 or not all(isinstance(size, Integral) and int(size) >= least for size in listed):
        raise LaunchError(f"{what} takes one to three integers of at least {least}, not {sizes!r}")
    return padded(map(int, listed))


class Kernel:
    """Call it with the kernel's arguments, by position or by name."""

    def __init__(self, device: Device, request: building.Request) -> None:
        self.device = device
        self.name = request.name
        self._request = request
        self._slots: list[Slot] = []
        self._has_fast_path = False
        self._load()

    def _load(self) -> None:
        built = building.build(self._request)
        driver, loadable = self._request.driver, built.loadable
        self.source: str = loadable.source
        self._info, self._inputs = loadable.info, built.inputs
        self._slots = [Slot(parameter) for parameter in loadable.parameters]
        self._functions = {function.entry.symbol: function for function in driver.load(built.binary, loadable.entries)}
        self._variants = {
            symbol: Specializations(self._request, built.inputs, function)
            for symbol, function in self._functions.items()
            if function.entry.block is None
        }
        self._runners: dict[str, Run] = {symbol: function.run for symbol, function in self._functions.items()}
        if self._request.options.specialize:
            self._runners |= {symbol: variants.run for symbol, variants in self._variants.items()}
        module: dict[str, Any] = {"resident": lambda symbol, threads: self._functions[symbol].resident(threads)}
        exec(binder.compiled(loadable.launcher, f"<launcher of {self.name}>"), module)
        self._launcher: Callable[..., list[Launch]] = module[loadable.launcher_name]
        self._launcher_source = loadable.launcher
        self._has_fast_path = not driver.inspects_arguments

    def __repr__(self) -> str:
        return f"<Kernel {self.name}({', '.join(slot.parameter.name for slot in self._slots)}) on {self.device.mode}>"

    def __call__(self, /, *arguments: Any, **named: Any) -> None:
        if not self._has_fast_path:
            return self._general(*arguments, **named)
        call = binder.make_binder(
            self._slots,
            self._request.driver,
            self._launcher_source,
            launcher=self._launcher,
            functions=self._functions,
            runners=self._runners,
            run_all=self._run_all,
            general=self._general,
            failure=self._failure,
        )
        # Later calls go straight there. Python looks for __call__ on the class, not on the instance.
        self.__class__ = type("Kernel", (Kernel,), {"__call__": staticmethod(call), "__module__": __name__})
        return call(*arguments, **named)

    def _general(self, /, *arguments: Any, **named: Any) -> None:
        try:
            self._call(self._bind(arguments, named))
        except (LaunchError, RecursionError) as error:
            raise self._failure(error) from None

    def _failure(self, error: LaunchError | RecursionError) -> OklError:
        cause = error if isinstance(error, LaunchError) else LaunchError("its host code recurses too deeply")
        return cause.within(f"kernel '{self.name}'")

    @property
    def dtypes(self) -> dict[str, np.dtype[Any] | None]:
        """The dtype of each parameter, or of what it points at, by name and in order."""
        return {slot.parameter.name: slot.dtype for slot in self._slots}

    @property
    def info(self) -> list[dict[str, Any]]:
        """For each nest: what `okl explain` says, what the compiled code uses, and its specialised variants."""
        nests = []
        for nest in self._info:
            variants = self._variants.get(nest["symbol"])
            blocks = [{"block": built.entry.block, **built.resources()} for built in variants.built] if variants else []
            nests.append({**nest, **self._functions[nest["symbol"]].resources(), "variants": blocks})
        return nests

    def inner_dim_hint(self, x: int, y: int = 1, z: int = 1) -> None:
        """Build now, for each nest whose block comes from arguments, a binary for this one shape."""
        block = shape_of((x, y, z), "inner_dim_hint")
        for symbol, variants in self._variants.items():
            function = self._functions[symbol]
            if (bound := function.entry.bound) and not fits(block, bound):
                raise LaunchError(f"kernel '{self.name}': the block {block} exceeds the bound {tuple(bound)}")
            function.check_device(block)
            variants.hint(block)
            self._runners[symbol] = variants.run

    def set_run_dims(self, outer: Any, inner: Any) -> None:
        """Set the grid and block of a native kernel."""
        raise LaunchError(
            f"kernel '{self.name}' takes its grid and block from its loops; set_run_dims is for native kernels"
        )

    def _bind(self, arguments: tuple[Any, ...], named: dict[str, Any]) -> list[Any]:
        names = [slot.parameter.name for slot in self._slots]
        for name in named:
            if name not in names:
                raise LaunchError(f"there is no parameter '{name}'{did_you_mean(name, names)}")
            if name in names[: len(arguments)]:
                raise LaunchError(f"the argument '{name}' is given twice")
        absent = [name for name in names[len(arguments) :] if name not in named]
        if absent or len(arguments) > len(names):
            detail = f"; '{absent[0]}' is missing" if absent else ""
            raise LaunchError(
                f"takes {len(names)} argument(s) ({', '.join(names)}), not {len(arguments) + len(named)}{detail}"
            )
        return [*arguments, *(named[name] for name in names[len(arguments) :])]

    def _call(self, arguments: list[Any]) -> None:
        self._launch_checked(self._slots, arguments, lambda values: self._run_all(self._launcher(*values)))

    def _launch_checked(self, slots: Sequence[Slot], arguments: list[Any], launch: Callable[[list[Any]], None]) -> None:
        driver, values = self._request.driver, []
        for slot, argument in zip(slots, arguments, strict=True):
            try:
                values.append(slot.pointer(argument, driver) if slot.parameter.is_pointer else slot.value(argument))
            except LaunchError as error:
                raise LaunchError(
                    f"the argument '{slot.parameter.name}' ({slot.parameter.declaration}) {error}"
                ) from None
        pointers = [at for at, slot in enumerate(slots) if slot.parameter.is_pointer]
        with staged(driver, [(slots[at].parameter, values[at]) for at in pointers]) as views:
            for at, view in zip(pointers, views, strict=True):
                values[at] = view.address
            launch(values)

    def _run_all(self, launches: list[Launch]) -> None:
        """Check every launch before the first runs, so that a refused call changes nothing."""
        functions = [self._select(symbol, block, values) for symbol, _, block, values in launches]
        for function, (_, _, block, _) in zip(functions, launches, strict=True):
            if block not in function.accepted:
                function.check(block)
        for function, (_, grid, block, values) in zip(functions, launches, strict=True):
            function.run(grid, block, values)

    def _select(self, symbol: str, block: Shape, values: Sequence[Any]) -> Function:
        variants = self._variants.get(symbol)
        return variants.select(block, values) if variants else self._functions[symbol]
