"""`okl explain`."""

from __future__ import annotations

import argparse
import json
import textwrap
from typing import Any

from okl_py.cli.parser import properties
from okl_py.cli.translate import source_file, translated
from okl_py.diagnostics import DeviceError
from okl_py.options import Options
from okl_py.translation.whole_file import Translation

Nest = dict[str, Any]
_DEFAULT_ARCH = "sm_90"


def run(options: argparse.Namespace) -> None:
    props = properties(options)
    translation = translated(source_file(options.file, options.mode, props), options.mode, props, line_directives=True)
    nests, remark = translation.info, ""
    if options.mode == "CUDA" and nests:
        try:
            _add_resources(translation, Options.parse(props, options.mode).arch or _DEFAULT_ARCH)
        except DeviceError as error:
            remark = f"\n\nNo registers or occupancy: {error}"
    print(json.dumps(nests, indent=2) if options.json else ("\n\n".join(map(_table, nests)) or "no kernels") + remark)


def _add_resources(translation: Translation, arch: str) -> None:
    from okl_py.runtime.drivers.occupancy import measure

    threads = [plan.most_threads for plan in translation.plans]
    for key, source in (("resources", translation.source), ("resources_without_qualifier", translation._unqualified())):
        for nest, used in zip(translation.info, measure(source, arch, translation.info, threads), strict=True):
            nest[key] = {"arch": arch, **used}


def _sizes(sizes: list[str]) -> str:
    while len(sizes) > 1 and sizes[-1] == "1":
        sizes = sizes[:-1]
    return " x ".join(f"({size})" if " " in size and len(sizes) > 1 else size for size in sizes)


def _schedule(schedule: dict[str, Any]) -> str:
    parts = ["persistent blocks" if schedule["persistent"] else "one block for each tile"]
    parts += [f"clusters of {_sizes(list(map(str, schedule['cluster'])))}"] * (schedule["cluster"] != [1, 1, 1])
    parts += [f"bands of up to {schedule['swizzle']}"] * (schedule["swizzle"] > 1)
    if schedule["swizzle"] > 1 or schedule["raster"] != "auto":
        parts.append(f"walking along {'the shorter side' if schedule['raster'] == 'auto' else schedule['raster']}")
    return ", ".join(parts)


def _resources(used: dict[str, Any]) -> str:
    text = f"{used['registers']} registers, {used['spill_bytes']} bytes spilled"
    if used["occupancy"] == 0 or used["occupancy"] is None:
        return f"{text}; {'cannot launch: ' * (used['occupancy'] == 0)}at most {used['max_threads']} threads fit"
    return f"{text}, {used['occupancy']:.0%} occupancy"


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
        rows.append((used["arch"], _resources(used)))
        rows += [("unqualified", _resources(nest["resources_without_qualifier"]))] * bool(nest["qualifier"])
    lines = [
        textwrap.fill(
            text,
            110,
            initial_indent=f"  {label:12}",
            subsequent_indent=" " * 14,
            break_long_words=False,
            break_on_hyphens=False,
        )
        for label, text in rows
    ]
    return "\n".join([f"{nest['symbol']} ({nest['position']})", *lines])
