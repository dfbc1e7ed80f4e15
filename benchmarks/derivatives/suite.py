"""Derives kernels in many processes, and checks and times each in one other process as soon as it is built."""

import json
import multiprocessing
import statistics
import sys
import time
from concurrent.futures import as_completed

import okl_py as okl
from benchmarks import workers
from benchmarks.derivatives import measuring, wave
from benchmarks.derivatives.subjects import chosen_subjects
from benchmarks.harness import Table, summary

_GROUPS = {"hex": ["hex"], "tet": ["tet"], "hex and tet": ["hex", "tet"], "tri": ["tri"], "textbook": ["textbook"]}
_DERIVED = {"tangent": "tangent", "all": "adjoint", "fields": "adjoint for the fields"}


def _properties(options, subject):
    """Contests for every kernel would take many minutes, so by default only `wave7` and its peers hold them."""
    is_settled = subject.name == "wave7" or not subject.times_all_derivatives
    return {"autotune": is_settled and options.mode != "Check"} | (options.props or [{}])[0]


def _records(options, subjects):
    """Each subject's record, as soon as it is known. When the time is up, the remaining ones are left out."""
    deadline = options.seconds and time.monotonic() + options.seconds

    def left():
        return deadline and max(0, deadline - time.monotonic())

    builders, measurer = workers.pool(options.jobs), workers.pool(1)
    measurer.submit(measuring.start, options.mode)
    requests = [(options.mode, subject, _properties(options, subject)) for subject in subjects]
    for label in ("adjoint", *wave.PEERS) if subjects[0].name == "wave7" else ():
        builders.submit(measuring.build_ahead, *requests[0], label)
    jobs = {builders.submit(measuring.fill_cache, *request): request for request in requests}
    try:
        for job in as_completed(jobs, left()):
            subject = jobs[job][1]
            record = {"name": subject.name, "group": subject.group}
            try:
                record |= job.result()
                if "refused" not in record:
                    record |= measurer.submit(measuring.measure, *jobs[job]).result(left())
            except TimeoutError:
                raise
            except (Exception, SystemExit) as error:
                record["problem"] = f"{type(error).__name__}: {summary(str(error) or repr(error))}"
                measurer.shutdown()
                measurer = workers.pool(1)
            yield record
    except TimeoutError:
        print(f"the {options.seconds} s are up", flush=True)
    finally:
        for pool in (builders, measurer):
            pool.shutdown(wait=False, cancel_futures=True)
        for process in multiprocessing.active_children():
            process.terminate()


def _ratio(record, label):
    """The time of a derived kernel, in forward launches. A kernel that reads only fields has one adjoint."""
    seconds = record["seconds"]
    return seconds.get(label, seconds["all"]) / seconds["forward"]


def _line(record):
    if "refused" in record:
        return f"REFUSED {record['name']}: {record['refused']}"
    if "problem" in record:
        return f"FAIL {record['name']}: {record['problem']}"
    cells = [f"built in {record['build_seconds']:4.1f} s", f"error {max(record['errors'].values()):.0e}"]
    if seconds := record["seconds"]:
        cells.append(f"forward {seconds['forward'] * 1e6:6.0f} us")
        cells += [f"{label} {_ratio(record, label):5.2f}x" for label in _DERIVED if label in seconds]
    cells += [f"{name} {seconds * 1e6:.0f} us" for name, seconds in record.get("peers", {}).items()]
    cells += [] if record["has_tangent"] else ["(by finite differences, as the tangent's @shared data does not fit)"]
    return f"{record['name']:36} {'  '.join(cells)}"


def _has_passed(record):
    return "refused" not in record and "problem" not in record


def _tables(place, subjects, records):
    columns = ["kernels", "of", "passed", "timed", *_DERIVED.values(), "slowest adjoint", "which is"]
    means = Table(f"Derivatives on {place}: geometric means of their times, in forward launches", columns)
    for title, groups in _GROUPS.items():
        passed = [record for record in records if record["group"] in groups and _has_passed(record)]
        figures, timed = [None] * (len(_DERIVED) + 2), [record for record in passed if record["seconds"]]
        if timed:
            slowest = max(timed, key=lambda record: _ratio(record, "all"))
            having = {label: [r for r in timed if label != "tangent" or label in r["seconds"]] for label in _DERIVED}
            ratios = [[_ratio(record, label) for record in members] for label, members in having.items()]
            figures = [statistics.geometric_mean(each) if each else None for each in ratios]
            figures[-1] = figures[-1] if any("fields" in record["seconds"] for record in timed) else None
            figures += [_ratio(slowest, "all"), slowest["name"]]
        if count := sum(subject.group in groups for subject in subjects):
            means.add(title, count, len(passed), len(timed), *figures)
    yield means
    for record in (record for record in records if record.get("peers")):
        seconds = {"forward": record["seconds"]["forward"], "derived": record["seconds"]["all"]} | record["peers"]
        table = Table(f"{record['name']} on {place}", ["kernel", "microseconds", "speed", "to"])
        for name, own in seconds.items():
            peer = {"derived": wave.ADDING, wave.FOR_AN_OPERATOR: wave.OVERWRITING, "Warp": "derived"}.get(name)
            table.add(name, own * 1e6, peer and seconds[peer] / own, peer)
        yield table


def run(options):
    subjects, device, records, started = chosen_subjects(options), okl.Device(options.mode), [], time.perf_counter()
    options.mode = device.mode
    for record in _records(options, subjects):
        records.append(record)
        print(_line(record), flush=True)
        if options.json:  # A run that is cut short keeps what it has measured.
            options.json.write_text(json.dumps({"device": device.name, "mode": device.mode, "kernels": records}))
    yield from _tables(f"{device.mode}, {device.name}", subjects, records)
    failed, refused = (sum(key in record for record in records) for key in ("problem", "refused"))
    counts = f"{len(records) - failed - refused} passed, {failed} failed, {refused} refused"
    print(
        f"derivatives: {counts}, {len(subjects) - len(records)} not reached, in {time.perf_counter() - started:.0f} s"
    )
    if failed or len(records) < len(subjects):
        sys.exit(1)
