"""`okl explain`. This gathers what is known of each nest, and explain_text.py lays that out."""

from __future__ import annotations

import argparse
import json
import math
from contextlib import suppress
from functools import partial
from typing import Any

from okl_py.advice import advise
from okl_py.advice.subject import Observer, Subject
from okl_py.backends.dialects.registry import dialect_for
from okl_py.cli.explain_text import Nest, text
from okl_py.cli.parser import properties
from okl_py.cli.translate import source_file, translated
from okl_py.config.options import Options
from okl_py.diagnostics import DeviceError, warnings_already_given
from okl_py.limits import room_to_compile
from okl_py.plan import Target
from okl_py.runtime.autotune import store, verdicts
from okl_py.runtime.drivers import RUNNABLE_MODES
from okl_py.translation.measuring import UsageQuery
from okl_py.translation.whole_file import Translation

_DEFAULT_ARCHS = {"CUDA": "sm_90", "HIP": "gfx90a"}
"""For each mode whose compiler can report with no GPU."""


def run(options: argparse.Namespace) -> None:
    props, usage, remark = properties(options), None, ""
    parsed = Options.parse(props, options.mode)
    arch = parsed.arch or _DEFAULT_ARCHS.get(options.mode, "")
    if options.mode in _DEFAULT_ARCHS:
        try:
            usage = _reporter(arch) if options.mode == "CUDA" else _hip_reporter(arch, parsed)
        except DeviceError as error:
            remark = f"\n\nNo registers or occupancy: {error}"
    name, observer = source_file(options.file, options.mode, props), Observer()
    translation = translated(name, options.mode, props, line_directives=True, observers=[observer], usage=usage)
    if (nests := translation.info) and usage:
        _add_resources(translation, arch, usage)
    target = dialect_for(options.mode, parsed.arch).target
    _add_advice(nests, observer, _autotune(options.mode, parsed, target))
    _add_verdicts(nests, name, options.mode, props)
    if options.json:
        print(json.dumps(nests, indent=2))
    else:
        print(("\n\n".join(text(nest, target.threads, options.verbose) for nest in nests) or "no kernels") + remark)


def _reporter(arch: str) -> UsageQuery:
    from okl_py.runtime.drivers.cuda_hip import nvrtc, occupancy

    return partial(occupancy.usage, nvrtc.for_architecture(arch), arch=arch)


def _hip_reporter(arch: str, options: Options) -> UsageQuery:
    from okl_py.runtime.drivers import programs
    from okl_py.runtime.drivers.cuda_hip import hiprtc

    if not arch.startswith("gfx"):
        raise DeviceError(f"hipRTC compiles only for AMD's GPUs, and not for '{arch}'")
    return partial(hiprtc.installed().usage, target_id=arch, flags=programs.flags(options))


def _add_resources(translation: Translation, arch: str, usage: UsageQuery) -> None:
    from okl_py.runtime.drivers.cuda_hip.occupancy import resources

    used, unqualified = usage(translation.source), usage(translation._unqualified())
    for nest, plan in zip(translation.info, translation.plans, strict=True):
        for key, found in (("resources", used), ("resources_without_qualifier", unqualified)):
            nest[key] = resources(found[nest["symbol"]], arch, plan.most_threads, nest["shared_bytes"])
        for variant in nest["alternatives"]:
            threads = math.prod(variant["constant_block"]) if variant["constant_block"] else plan.most_threads
            variant["resources"] = resources(used[variant["symbol"]], arch, threads, variant["shared_bytes"])


def _add_advice(nests: list[Nest], observer: Observer, autotune: bool | None) -> None:
    with room_to_compile():
        for nest, (site, searched) in zip(nests, observer.nests(), strict=True):
            subject = Subject(site, searched, nest, autotune)
            nest["requested"], nest["holds_contest"] = subject.requested_steps, subject.holds_contest
            nest["advice"] = [
                {"kind": kind, "position": str(span.position), "problem": problem, "remedy": remedy}
                for kind, span, problem, remedy in advise(subject)
            ]


def _autotune(mode: str, options: Options, target: Target) -> bool | None:
    """Whether a build would measure variants, or None for a mode that cannot.

    The drivers do by default, but for OpenCL on a CPU. This takes a device of OpenCL for a GPU unless `arch` says not.
    """
    if mode not in RUNNABLE_MODES or target.instrumented:
        return None
    return not target.emulates_threads if options.autotune is None else bool(options.autotune)


def _add_verdicts(nests: list[Nest], name: str, mode: str, props: dict[str, Any]) -> None:
    """A verdict belongs to one device, which is opened only if the cache holds some. This machine may have none."""
    for nest in nests:
        nest["measured"] = []
    contested = [nest for nest in nests if nest["holds_contest"]]
    if name == "-" or not (contested and store.has_verdicts()):
        return
    from okl_py.runtime.device import Device

    with suppress(DeviceError), warnings_already_given():
        device = Device(mode)
        source, filename = device._read(name, props)
        for nest in contested:
            request = device._request(source, nest["kernel"], props, filename)
            nest["measured"] = verdicts.of_nest(request, nest["symbol"])
