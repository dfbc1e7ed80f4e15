"""Compiles the kernels of a listing for AMD's GPUs, and fails if a default spills more than `optimize: false` does.

It needs hipRTC, and no GPU. A default has several device kernels, of which the one that spills most counts.
"""

import sys
import warnings
from functools import cache

import okl_py as okl
from benchmarks import workers
from benchmarks.harness import Table, summary
from benchmarks.listing import chosen_entries
from okl_py.backends.dialects.registry import dialect_for
from okl_py.config.options import Options
from okl_py.diagnostics import Source
from okl_py.runtime.drivers.cuda_hip import hiprtc
from okl_py.translation.one_kernel import translate_kernel

TARGETS = "gfx90a", "gfx942"


def spilled_bytes(entry, target_id):
    """For each of the kernel's nests, what a thread spills by default and with `optimize: false`.

    It is None for a kernel whose `@shared` data, as written, is more than the target has.
    """
    usage = cache(lambda text: hiprtc.installed().usage(text, target_id))
    source, columns = Source(str(entry["path"]), entry["path"].read_text(encoding="utf-8")), []
    for props in ({"optimize": False}, {}):
        options = Options.parse(entry["props"] | props | {"arch": target_id}, "HIP")
        loadable, _ = translate_kernel(source, entry["name"], "HIP", options)
        nests, room = loadable.info, dialect_for("HIP", target_id).target.most_shared_bytes
        if not options.optimize and any(nest["shared_bytes"] > room for nest in nests):
            return None
        reports = usage(loadable.source)
        symbols = [[variant["symbol"] for variant in (nest, *nest["alternatives"])] for nest in nests]
        columns.append([max(reports[symbol].spill_bytes for symbol in each) for each in symbols])
    return list(zip(*reversed(columns), strict=True))


def run(options):
    warnings.simplefilter("ignore", okl.OklWarning)
    try:
        hiprtc.installed()
    except okl.DeviceError as error:
        print(f"spills: skipped, since {error}")
        return
    columns = ["target", "kernels", "that spill by default", "that spill with optimize: false", "that spill more"]
    table, chosen, failures = Table("Spills on AMD's GPUs", columns), chosen_entries(options), 0
    with workers.pool(options.jobs) as pool:
        for target_id in options.target or TARGETS:
            jobs, counts = [pool.submit(spilled_bytes, entry, target_id) for entry in chosen], []
            for entry, job in zip(chosen, jobs, strict=True):
                if isinstance(job.exception(), okl.OklError):
                    print(f"FAIL {entry['name']} on {target_id}: {summary(job.exception())}", flush=True)
                    failures += 1
                    continue
                if job.result() is None:
                    print(f"SKIP {entry['name']} on {target_id}: its @shared data does not fit as written", flush=True)
                    continue
                default, plain = map(sum, zip(*job.result(), strict=True))
                is_worse = any(ours > theirs for ours, theirs in job.result())
                if default or plain:
                    figures = f"{default} bytes by default, and {plain} with optimize: false"
                    print(f"{'FAIL ' if is_worse else ''}{entry['name']} on {target_id}: {figures}", flush=True)
                counts.append((default > 0, plain > 0, is_worse))
                failures += is_worse
            table.add(target_id, len(counts), *(sum(each[at] for each in counts) for at in range(3)))
    yield table
    if failures:
        sys.exit(1)
