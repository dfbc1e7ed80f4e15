"""The contenders of one nest, which all its contests share, and which arrive while the program runs.

The background thread only appends to the roster, and launches only read it, so neither waits for the other.
"""

from __future__ import annotations

import os
import threading
import time
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import replace
from typing import Any

from okl_py.diagnostics import BuildError, DeviceError
from okl_py.loadable import Specialization
from okl_py.runtime import cache
from okl_py.runtime.autotune import background, heat, store, verdicts
from okl_py.runtime.autotune.searching import ChangedSource, Job, search
from okl_py.runtime.autotune.worker import Overtaken, Surroundings, search_in_worker
from okl_py.runtime.building.builds import BuildRequest
from okl_py.runtime.drivers.launching import RefusedLaunch
from okl_py.runtime.drivers.stand_in import StandIn
from okl_py.storage import PATIENCE_SECONDS, claim


class Roster:
    """Contender 0 is the nest as written, and contender `k` is `contenders[k - 1]`."""

    def __init__(
        self, request: BuildRequest, specialization: Specialization | None, inputs: cache.Inputs, as_written: StandIn
    ) -> None:
        self._request, self.driver = request, request.driver
        symbol, options = as_written.entry.symbol, request.options
        key = verdicts.search_key(request, specialization, inputs, symbol)
        source = self.driver.mode, request.filename, request.text, request.name
        self._job = Job(key, self.driver.compiler(options), *source, options, specialization, symbol, inputs)
        self._surroundings = Surroundings.now()
        self.contenders: list[store.Contender] = []
        self._binaries: dict[str, cache.Built] = {}
        self._prepared: list[object] = []
        """What the driver has made of those binaries, so that no launch has to wait for that."""
        self._loaded = {0: as_written}
        self.changes = 0
        """It grows when a contender is ready and when the roster closes, so that a launch need compare only this."""
        self.is_closed = False
        """Whether no more contenders will become ready."""
        self.is_urgent = False
        self.counts_heat = False
        """Whether launches must report their time to `add_heat`."""
        self._heat_seconds = 0.0
        self._is_listed = self._is_wanted = self._is_requested = False
        self._has_closed = threading.Event()
        self._waiting_since: float | None = None
        """Since when another process has held the search and added nothing."""

    # For launches

    @property
    def ready(self) -> list[int]:
        """The contenders whose binaries are at hand."""
        return [number for number, each in enumerate(self.contenders, 1) if each.key in self._binaries]

    def verdict_key(self, size_class: int) -> str | None:
        """The key under which a contest among all the contenders is stored, or None while those are not known."""
        if not (self._is_listed or self._is_requested) and (listing := store.find_listing(self._job.key)).is_complete:
            self.contenders, self._is_listed = listing.contenders, True
        if not (self._is_listed or self.is_closed):
            return None
        return verdicts.verdict_key(self.driver, self._job.key, self.contenders, size_class)

    def stored_verdicts(self) -> list[dict[str, Any]]:
        return verdicts.of_search(self.driver, self._job.key, self._job.symbol)

    def function(self, number: int) -> StandIn:
        """A contender, which is loaded onto the device when it is first needed."""
        if number not in self._loaded:
            key = self.contenders[number - 1].key
            if (built := self._binaries.get(key) or cache.find(key)) is None:
                raise RefusedLaunch("the contender has left the cache")
            try:
                (loaded,) = self.driver.load(built.binary, built.loadable.entries)
            except (BuildError, DeviceError) as error:
                raise RefusedLaunch(error.message) from None
            as_written = self._loaded[0]
            entry = replace(as_written.entry, symbol=loaded.entry.symbol)
            functions = {loaded.entry.symbol: loaded, **as_written.functions}  # Its condition may fail.
            self._loaded[number] = StandIn(entry, built.loadable.launcher, functions)
        return self._loaded[number]

    def want(self) -> None:
        """Have the contenders built, or fetched from the cache, in the background. On a CPU that waits for heat."""
        if self._is_wanted or self.is_closed:
            return
        self._is_wanted = True
        if self.driver.shares_host_memory:
            self.counts_heat = True
            background.defer(self)
        else:
            self._submit()

    def add_heat(self, seconds: float) -> None:
        self._heat_seconds += seconds
        if self._heat_seconds >= heat.HOT_SECONDS:
            if self._heat_seconds >= heat.URGENT_SECONDS:
                self.urge()
            elif not self._is_requested:
                self._submit()

    def urge(self) -> None:
        if self._is_wanted:
            self.is_urgent, self.counts_heat = True, False
            self._submit()

    def _submit(self) -> None:
        if not self._is_requested:
            self._is_requested = True
            background.submit(self)

    def wait(self) -> None:
        if self._is_wanted and not self.is_closed:
            self._has_closed.wait()

    # For whoever fills it

    def fill_now(self) -> None:
        """Build the contenders in this thread, for `autotune: true`."""
        self._is_requested = True
        if not self._take_listed():
            with claim(self._job.key), suppress(ChangedSource):
                if not self._take_listed():
                    self._take(search(self._job, os.cpu_count() or 1))
        self.close()

    def advance(self) -> bool:
        try:
            if self._take_listed():
                return True
            with claim(self._job.key, wait=False) as is_ours:
                self._waiting_since = self._waiting_since or time.monotonic()
                if not is_ours and time.monotonic() < self._waiting_since + PATIENCE_SECONDS:
                    return False
                if not self._take_listed():
                    self._request.say(f"a worker builds the contenders of {self._job.symbol}")
                    must_yield = None if self.is_urgent else background.has_urgent_task
                    self._take(search_in_worker(self._job, self._surroundings, must_yield))
        except Overtaken:
            self._waiting_since = None
            return False
        except Exception as error:  # The program is right without them, and this thread has nobody to raise to.
            self._request.say(f"{self._job.symbol} gets no more contenders: {error}")
        return True

    def close(self) -> None:
        self.is_closed, self.counts_heat = True, False
        self.changes += 1
        self._has_closed.set()

    def _take_listed(self) -> bool:
        """Take the contenders that the cache has, in their order, and say whether those were all."""
        listing = store.find_listing(self._job.key)
        for contender in listing.contenders:
            if contender.key not in self._binaries:
                if (built := cache.find(contender.key)) is None:
                    return False
                self._take([(contender, built)])
        return listing.is_complete

    def _take(self, found: Iterable[tuple[store.Contender, cache.Built]]) -> None:
        for contender, built in found:
            with background.ahead_of_exit() as is_in_time, suppress(DeviceError):  # Loading it will fail again.
                if is_in_time:
                    self._prepared.append(self.driver.prepare(built.binary))
            self._binaries[contender.key] = built
            if all(contender.key != each.key for each in self.contenders):
                self.contenders.append(contender)
            self.changes += 1
            self._waiting_since = None
