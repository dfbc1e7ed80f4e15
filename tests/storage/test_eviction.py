"""The cache stays within its size, and gives up only what nobody is likely to miss."""

import mmap
import os
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

import okl_py as okl
from okl_py.loadable import Loadable
from okl_py.runtime import cache
from okl_py.storage import cache_folder, eviction, write_atomically

KIB, DAY = 1024, 24 * 3600
LIMIT = 1024 * KIB


@pytest.fixture(autouse=True)
def _small_cache(empty_cache, monkeypatch):
    monkeypatch.setenv("OKL_CACHE_SIZE", "1M")


def key(number):
    return cache.digest(str(number))


def store(number, size=80 * KIB):
    cache.store(key(number), cache.Built(Loadable("k", [], [], "", "cpp"), bytes(size), {}))


def aged(path, seconds):
    os.utime(path, (time.time() - seconds,) * 2)
    return path


def planted(folder, name, age, size=KIB):
    (path := cache_folder(folder) / name).write_bytes(bytes(size))
    return aged(path, age)


def size_of(root):
    return sum(path.stat().st_size for path in root.rglob("*") if path.is_file())


def test_the_least_recently_used_entries_go_first(empty_cache):
    for number in range(30):
        store(number)
        aged(*(empty_cache / cache.FOLDER / key(number)).iterdir(), 100 - number)
        assert cache.find(key(0)) and size_of(empty_cache) <= LIMIT
    kept = [number for number in range(1, 30) if cache.find(key(number))]
    assert len(kept) >= 6 and kept == list(range(30 - len(kept), 30))
    assert len(list((empty_cache / cache.FOLDER).iterdir())) == len(kept) + 1


def test_small_files_count_too_and_few_writes_measure_the_cache(monkeypatch):
    sweeps, sweep = [], eviction._sweep
    monkeypatch.setattr(eviction, "_sweep", lambda pages: sweeps.append(pages) or sweep(pages))
    folder = cache_folder("contenders-v1")
    for number in range(600):
        write_atomically(folder / f"{key(number)}.json", b"{}")
    assert 200 <= len(list(folder.iterdir())) <= LIMIT // (4 * KIB)
    assert len(sweeps) <= 10


def test_a_cache_that_has_no_tally_is_measured():
    old = planted("contenders-v1", key(0), DAY, 2 * LIMIT)
    store(1)
    assert not old.exists()


def test_an_entry_that_is_larger_than_the_cache_is_kept_until_the_next():
    store(0, 2 * LIMIT)
    assert cache.find(key(0))
    store(1)
    assert not cache.find(key(0)) and cache.find(key(1))


def test_stored_results_and_other_peoples_files_stay(tmp_path):
    kept = [planted(folder, key(0), 999 * DAY, LIMIT) for folder in ("tuning-v1", "autotune-v1", "mine", "run-v2")]
    kept += [planted("run-v1", name, 999 * DAY) for name in ("notes.txt", ".profile")]
    kept += [planted("mine", key(1), DAY)]
    (cache_folder(cache.FOLDER) / key(2)).symlink_to(cache_folder("mine"))
    store(0, LIMIT)
    assert all(path.exists() for path in kept)


def test_abandoned_drafts_go_and_one_that_is_being_written_stays():
    (request := cache_folder(cache.FOLDER) / key(0)).mkdir()
    (draft := request / f".{key(1)}").mkdir()
    (draft / "binary").write_bytes(b"half")
    abandoned = [aged(draft, DAY), request, planted("run-v1", f".libokl-{key(0)}.so.0", DAY)]
    current = planted("contenders-v1", f".{key(0)}.0", 1)
    store(1)
    assert not any(path.exists() for path in abandoned)
    store(2, LIMIT)
    assert current.exists()


def test_a_library_stays_while_a_program_may_load_it():
    def pair(age):
        ending = os.urandom(16).hex()
        return [planted("run-v1", f"libokl-{kind}{ending}.so", age) for kind in ("loader-", "")]

    recent, running, unused = pair(7 * DAY), pair(99 * DAY), pair(99 * DAY)
    with running[0].open("rb") as loader, mmap.mmap(loader.fileno(), 0, prot=mmap.PROT_READ):
        store(0, LIMIT)
    assert [path.exists() for path in (*recent, *running, *unused)] == [True] * 4 + [False] * 2


def test_a_reader_beside_evictions_gets_a_whole_entry_or_none(empty_cache):
    def work(step):
        number = step * 7 % 23
        if built := cache.find(key(number)):
            assert built.binary == bytes(80 * KIB + number)
        store(number, 80 * KIB + number)

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(work, range(200)))
    assert size_of(empty_cache) <= 1.5 * LIMIT  # A sweep cannot see what others have counted and not yet written.


@pytest.mark.parametrize(
    ("text", "size"), [("", 2**30), ("5000", 5000), ("64k", 2**16), ("1.5G", 3 * 2**29), ("2 MiB", 2**21)]
)
def test_a_size_has_a_unit_or_is_in_bytes(monkeypatch, text, size):
    monkeypatch.setenv("OKL_CACHE_SIZE", text)
    assert eviction.size_limit() == size


@pytest.mark.parametrize("text", ["0", "-1G", "lots", "1X", "1e9", "9" * 400])
def test_a_bad_size_is_an_error(monkeypatch, text):
    monkeypatch.setenv("OKL_CACHE_SIZE", text)
    with pytest.raises(okl.OklError, match="OKL_CACHE_SIZE must be a size above zero"):
        okl.Device("Serial")
