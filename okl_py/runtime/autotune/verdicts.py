"""Looks up what earlier contests have measured, for `okl explain` and `kernel.info`. It builds and launches nothing."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

from okl_py.loadable import Specialization
from okl_py.runtime import cache
from okl_py.runtime.autotune import store
from okl_py.runtime.autotune.contest import AS_WRITTEN, Contest
from okl_py.runtime.building.builds import BuildRequest
from okl_py.runtime.drivers.base import Driver

_SIZE_CLASSES = range(1, 64)


def search_key(request: BuildRequest, specialization: Specialization | None, inputs: cache.Inputs, symbol: str) -> str:
    """The key under which the contenders of a nest are listed."""
    return cache.digest(repr((request.key(specialization), inputs, symbol)))


def verdict_key(driver: Driver, search: str, contenders: list[store.Contender], size_class: int) -> str:
    device = driver.name, driver.capabilities
    return cache.digest(repr((device, search, [each.key for each in contenders], size_class)))


def of_search(driver: Driver, search: str, symbol: str) -> list[dict[str, Any]]:
    """The stored verdict of each size class of one nest, whose device kernel as written has the name `symbol`."""
    contenders, found = store.find_listing(search).contenders, []
    for size_class in _SIZE_CLASSES if contenders else ():
        if times := store.find_verdict(verdict_key(driver, search, contenders, size_class)):
            contest = Contest(times)
            winner = contest.leader
            info = {"symbol": symbol, "about": ""} if winner == AS_WRITTEN else contenders[winner - 1].info
            found.append(
                {
                    "device": driver.name,
                    "tiles": [2 ** (size_class - 1), 2**size_class - 1],
                    "variant": info["symbol"],
                    "about": info["about"],
                    "gain": contest.gain(winner),
                }
            )
    return found


def of_nest(request: BuildRequest, symbol: str) -> list[dict[str, Any]]:
    """The same for a nest of a kernel that the cache holds, alone or as a part of its file's module."""
    for whole in (request, replace(request, is_whole_file=True)):
        built = cache.find(whole.key())
        if built and (found := of_search(request.driver, search_key(request, None, built.inputs, symbol), symbol)):
            return found
    return []
