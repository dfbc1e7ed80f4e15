"""`okl explain`."""

from __future__ import annotations

import argparse
import json
import math
import textwrap
from functools import partial
from typing import Any

from okl_py.cli.parser import properties
from okl_py.cli.translate import source_file, translated
from okl_py.config.options import Options
from okl_py.diagnostics import DeviceError
from okl_py.translation.measuring import UsageQuery
from okl_py.translation.whole_file import Translation

Nest = dict[str, Any]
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
    name = source_file(options.file, options.mode, props)
    translation = translated(name, options.mode, props, line_directives=True, usage=usage)
    if (nests := translation.info) and usage:
        _add_resources(translation, arch, usage)
    print(json.dumps(nests, indent=2) if options.json else ("\n\n".join(map(_table, nests)) or "no kernels") + remark)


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


def _sizes(sizes: list[str]) -> str:
    while len(sizes) > 1 and sizes[-1] == "1":
        sizes = sizes[:-1]
    return " x ".join(f"({size})" if " " in size and len(sizes) > 1 else size for size in sizes)


def _schedule(schedule: dict[str, Any]) -> str:
    parts = ["persistent blocks" if schedule["persistent"] else "one block for each tile"]
    if schedule.get("grouped"):
        parts = ["one block for each group of tiles"]
    if schedule["cluster"] != [1, 1, 1]:
        parts.append(f"clusters of {_sizes(list(map(str, schedule['cluster'])))}")
    if schedule["swizzle"] > 1:
        parts.append(f"bands of up to {schedule['swizzle']}")
    if schedule["swizzle"] > 1 or schedule["raster"] != "auto":
        parts.append(f"walking along {'the shorter side' if schedule['raster'] == 'auto' else schedule['raster']}")
    return ", ".join(parts)


def _resources(used: dict[str, Any]) -> str:
    text = f"{used['registers']} registers, {used['spill_bytes']} bytes spilled"
    if used["occupancy"] == 0 or used["occupancy"] is None:
        return f"{text}; {'cannot launch: ' if used['occupancy'] == 0 else ''}at most {used['max_threads']} threads fit"
    return f"{text}, {used['occupancy']:.0%} occupancy"


def _variant(variant: dict[str, Any]) -> str:
    used = f"; {_resources(variant['resources'])}" if "resources" in variant else ""
    return f"{variant['symbol']}, {variant['qualifier'] or 'with no qualifier'}{used}"


def _table(nest: Nest) -> str:
    rows = [
        ("grid", _sizes(nest["grid"])),
        ("block", _sizes(nest["block"])),
        ("qualifier", nest["qualifier"] or "none"),
        ("why", nest["reason"]),
        ("shared", f"{nest['shared_bytes']} bytes"),
        *(("barrier", f"{barrier['position']}: {barrier['reason']}") for barrier in nest["barriers"]),
        *(
            (done["step"], f"{'' if done['applied'] else 'no, because '}{done['reason']}")
            for done in nest["optimizations"]
        ),
        ("schedule", _schedule(nest["schedule"])),
    ]
    if used := nest.get("resources"):
        rows.append((used["arch"].partition(":")[0], _resources(used)))
        if nest["qualifier"]:
            rows.append(("unqualified", _resources(nest["resources_without_qualifier"])))
    rows += [("variant", _variant(variant)) for variant in nest["alternatives"]]
    lines = [
        textwrap.fill(
            text,
            110,
            initial_indent=f"  {label:13}",
            subsequent_indent=" " * 15,
            break_long_words=False,
            break_on_hyphens=False,
        )
        for label, text in rows
    ]
    return "\n".join([f"{nest['symbol']} ({nest['position']})", *lines])
