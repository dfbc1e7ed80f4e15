"""`tangent` and `adjoint`: the derivatives of a built kernel, as kernels. docs/derivatives.md describes them."""

from __future__ import annotations

import json
import re
from collections.abc import Iterable
from dataclasses import replace
from itertools import islice
from typing import Any, Literal, NamedTuple

from okl_py.config.options import split_define
from okl_py.diagnostics import Source, TranslationError
from okl_py.loadable import Loadable
from okl_py.runtime import cache
from okl_py.runtime.adjoints import Adjoint, Role, Tangent
from okl_py.runtime.building import builds
from okl_py.runtime.kernel import Kernel, interface, origin

Kind = Literal["tangent", "adjoint", "backward"]
"""`backward` is an adjoint for an operator. It may take the gradients of inputs to start as zeros, and need not clear
those of outputs."""
_EXPANDED_PROPERTIES = ("defines", "includes", "headers", "launch_bounds", "okl/add_barriers")
"""The derived text is preprocessed and has its bounds, but needs barriers that the original may have done without."""
_NOT_CODE = re.compile(r'"(?:\\.|[^"\\])*"|/\*(?s:.*?)\*/|(?://|#).*')
"""Strings, comments and directives for the backend."""


class Derivative(NamedTuple):
    kernel: Kernel
    """It takes its work arrays too, if it needs any."""
    roles: list[Role]
    """One for each of its parameters."""


def tangent(kernel: Kernel, wrt: str | Iterable[str] | None = None) -> Kernel:
    """A kernel that does the work of `kernel`, and also takes and updates `tangent_<name>` for each real array.

    `wrt` names the arrays and real numbers that have tangents. Each real array that the kernel writes has one anyway.
    """
    return Tangent(*derive(kernel, "tangent", wrt), _outputs_of(kernel))


def adjoint(kernel: Kernel, wrt: str | Iterable[str] | None = None) -> Kernel:
    """A kernel that takes the arguments that `kernel` was given, leaves them unchanged, and updates `grad_<name>`.

    On entry that holds the gradient for an array's value after `kernel`, and on exit for its value before. `wrt` names
    the arrays and real numbers whose gradients are wanted. A number's gradient is an array of one element.
    """
    return Adjoint(*derive(kernel, "adjoint", wrt), _outputs_of(kernel))


def parts_of(adjoint: Adjoint) -> Derivative:
    """The kernel behind an adjoint, which takes its work arrays too."""
    return Derivative(adjoint._whole, adjoint._roles)


def _outputs_of(kernel: Kernel) -> list[str]:
    return [slot.parameter.name for slot in interface(_derivable(kernel))[0].values() if slot.parameter.is_written]


def derive(kernel: Kernel, kind: Kind, wrt: str | Iterable[str] | None) -> Derivative:
    """Build a derivative for the device of `kernel`, with the same properties."""
    kernel = _derivable(kernel)
    request, built = origin(kernel)
    names = None if wrt is None else _in_source(kernel, wrt)
    key = cache.digest(json.dumps([request.key(), built.inputs, kind, names]))
    text = builds.cached(request, key, lambda: _derived_text(request, built, kind, names)).loadable
    options = replace(request.options, defines=(), includes=(), headers=(), launch_bounds=None, add_barriers=True)
    options = replace(options, compiler_flags=_without_clashes(options.compiler_flags, text.source))
    properties = {
        name: value
        for name, value in request.properties.items()
        if name not in _EXPANDED_PROPERTIES and not name.startswith("defines/")
    }
    derived = builds.BuildRequest(request.driver, f"<{text.name}>", text.source, text.name, options, properties)
    binary = builds.build(derived) if kind == "adjoint" else _writable_only_where_written(builds.build(derived))
    return Derivative(Kernel(kernel.device, derived, binary), [Role(**role) for role in text.info])


def _without_clashes(flags: tuple[str, ...], text: str) -> tuple[str, ...]:
    """Drop each `-D` of a name in the derived text. That is a name of the derivation's own, such as `seed`."""
    names, kept, rest = set(re.findall(r"\w+", _NOT_CODE.sub(" ", text))), list[str](), iter(flags)
    for flag in rest:
        words = [flag, *islice(rest, 1)] if flag == "-D" else [flag]
        if not (flag.startswith("-D") and split_define("".join(words)[2:])[0] in names):
            kept += words
    return tuple(kept)


def _writable_only_where_written(built: cache.Built) -> cache.Built:
    """Let arrays that are only read be one array, whatever their types. A framework often passes one gradient twice."""
    parameters = [replace(each, writable=each.is_written) for each in built.loadable.parameters]
    return replace(built, loadable=replace(built.loadable, parameters=parameters))


def _derivable(given: Any) -> Kernel:
    kernel = given if isinstance(given, Kernel) else getattr(given, "kernel", given)  # It may be a `TunedKernel`.
    if not isinstance(kernel, Kernel):
        raise TranslationError(f"a derivative is taken of a built kernel, not of a {type(given).__name__}")
    if not origin(kernel)[0].options.enabled:
        raise TranslationError(f"kernel '{kernel.name}' is native, and only OKL can be derived")
    if isinstance(kernel, Adjoint) and kernel._work:
        raise TranslationError(
            f"kernel '{kernel.name}' has work arrays of its own, so it cannot be derived again; "
            "derive the text that `okl derive` prints, or differentiate an operator of the original twice"
        )
    return kernel


def _in_source(kernel: Kernel, wrt: str | Iterable[str]) -> list[str]:
    """The names as the source spells them, in one order. The translator words the error for one that is unknown."""
    listed = list(wrt) if isinstance(wrt, Iterable) and not isinstance(wrt, str) else [wrt]
    if others := [name for name in listed if not isinstance(name, str)]:
        raise TranslationError(f"wrt takes the names of parameters, not a {type(others[0]).__name__}")
    slots = interface(kernel)[0]
    return sorted({slots[name].parameter.name if name in slots else name for name in listed})


def _derived_text(
    request: builds.BuildRequest, original: cache.Built, kind: Kind, wrt: list[str] | None
) -> cache.Built:
    """The derived OKL, as an entry of the cache that has no binary. Its `info` has the roles of the parameters."""
    from okl_py.translation.deriving import derive_kernel  # A cached derivative loads no translator.

    source, mode = Source(request.filename, request.text), request.driver.mode
    outputs = [parameter.name for parameter in original.loadable.parameters if parameter.is_written]
    how: dict[str, Any] = {"tangent": kind == "tangent", "wrt": wrt, "fresh": kind == "backward", "outputs": outputs}
    try:
        derived, inputs = derive_kernel(source, request.name, mode, request.options, **how)
    except TranslationError:
        _refuse_changes(
            request, [path for path, known in original.inputs.items() if not cache.is_current({path: known})]
        )
        raise
    digests = {path: None if data is None else cache.digest(data) for path, data in inputs.items()}
    _refuse_changes(request, [path for path in digests if original.inputs.get(path, "") != digests[path]])
    roles = [Role.like(parameter)._asdict() for parameter in derived.parameters]
    return cache.Built(Loadable(derived.name, [], [], derived.text, "okl", info=roles), b"", digests)


def _refuse_changes(request: builds.BuildRequest, changed: list[str]) -> None:
    if changed:
        message = f"'{changed[0]}' has changed since the kernel '{request.name}' was built; build that again"
        raise TranslationError(message) from None
