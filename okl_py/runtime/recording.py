"""`device.record()`: calls that are held back, and then replayed any number of times."""

from __future__ import annotations

from collections.abc import Callable
from functools import cached_property, partial
from types import TracebackType
from typing import Any

from okl_py.diagnostics import DeviceError, LaunchError
from okl_py.runtime import watching
from okl_py.runtime.arrays import tensors
from okl_py.runtime.drivers.base import Driver, View
from okl_py.runtime.drivers.launching import HeldLaunch, OpenChoice
from okl_py.runtime.watching import KernelCall

Action = Callable[[], bytes | None]
"""One part of a replay: a launch, a graph of launches, or work on the host.

It gives the message of a kernel that stopped early, or else None.
"""


class Recording:
    """Inside its `with`, this thread's launches are checked but not made. Call it to make them all."""

    def __init__(self, driver: Driver) -> None:
        self._driver = driver
        self._calls: list[KernelCall] = []
        self._launches: list[HeldLaunch] = []
        self._is_used = False
        self._actions: list[tuple[str, Action]] | None = None
        """What a replay does, each beside the name of its kernel. None until the recording is complete."""
        self._open_choices: list[OpenChoice] = []
        """The contests that may yet change what a graph ought to launch."""
        self._leaders: list[int] = []
        """The contender that the graph has for each of those."""
        self._borrowed: list[Any] = []
        """The arrays that another library may be using on a stream of its own."""
        self._kinds: set[type] = set()
        self._tensor_extents: list[tuple[Any, int, int]] = []
        """Each tensor that the calls use, with the address and the size in bytes that it was recorded with."""
        self._written: list[Any] = []
        """The tensors that a replay may write."""

    def __repr__(self) -> str:
        return f"<Recording of {len(self._calls)} call(s) on {self._driver.mode}>"

    def __enter__(self) -> Recording:
        if self._is_used or watching.is_recording():
            raise DeviceError("recordings can be neither nested nor reopened; but one may be replayed inside another")
        self._is_used, watching.thread.recording = True, self
        watching.watchers.append(self)
        return self

    def __exit__(self, kind: type | None, error: BaseException | None, traceback: TracebackType | None) -> None:
        watching.thread.recording = None
        watching.watchers.remove(self)
        if error is None:
            self._complete()

    def _watches(self, driver: Driver) -> bool:
        return driver.space is self._driver.space

    def _add(self, call: KernelCall) -> None:
        self._calls.append(call)
        self._tensor_extents += [(tensor, tensor.data_ptr(), tensor.nbytes) for tensor in call.tensors]

    def _complete(self) -> None:
        """Turn the calls into actions: a single graph if the device has graphs, or else one for each launch."""
        calls = self._calls
        self._borrowed = list({id(array): array for call in calls for array in call.borrowed}.values())
        self._kinds = set(map(type, self._borrowed))
        self._tensor_extents = list({(id(extent[0]), *extent[1:]): extent for extent in self._tensor_extents}.values())
        self._written = list({id(tensor): tensor for call in calls for tensor in call.written}.values())
        self._launches = launches = [launch for call in calls for launch in call.launches]
        choices = list({choice: None for held in launches for choice in held[0].open_choices(*held[1:])})
        self._leaders = [choice.leader for choice in choices]
        if graph := launches and self._driver.graph(launches):
            self._actions, self._open_choices = [("", graph)], choices
        else:
            self._actions = self._one_by_one

    @cached_property
    def _one_by_one(self) -> list[tuple[str, Action]]:
        return [(call.name, action) for call in self._calls for action in _actions_of(call)]

    @tensors.untraced
    def _following_contests(self, actions: list[tuple[str, Action]]) -> list[tuple[str, Action]]:
        """A graph can time no contender. So launches go one by one while some want turns, and then into a new graph."""
        choices = self._open_choices
        is_final = all(choice.is_final for choice in choices)
        wants_turns, leaders = any(choice.wants_turns for choice in choices), [choice.leader for choice in choices]
        if wants_turns or leaders != self._leaders:
            if not self._driver.can_time():
                return actions
            if wants_turns:
                return self._one_by_one
            if graph := self._driver.graph(self._launches):
                actions = self._actions = [("", graph)]
            self._leaders = leaders
        if is_final:
            self._open_choices = []
        return actions

    @tensors.not_inlined
    def __call__(self) -> None:
        """Queue the launches on the current stream, with the numbers and the arrays that they were recorded with."""
        if (actions := self._actions) is None:
            raise DeviceError("a recording can be replayed only once its `with` block has ended, and without an error")
        if self._tensor_extents:
            self._admit_tensors()
        if watching.watchers:
            actions = [(call.name, partial(_replay_watched, call)) for call in self._calls]
        elif self._open_choices:
            actions = self._following_contests(actions)
        if self._borrowed and not self._driver.shares_stream_with(self._kinds):
            views = [each if isinstance(each, View) else self._driver.adopt(each) for each in self._borrowed]
            with self._driver.ordered_with([view for view in views if view]):
                return _run(actions)
        return _run(actions)

    @tensors.untraced
    def _admit_tensors(self) -> None:
        """Refuse the replay if a tensor has moved or may not be written. Otherwise tell autograd of the writes."""
        if any(tensors.has_moved(*extent) for extent in self._tensor_extents):
            raise LaunchError("a tensor has moved to other memory or shrunk since it was recorded; record again")
        for tensor in self._written:
            if refusal := tensors.write_refusal(tensor):
                raise LaunchError(f"a tensor of the recording {refusal}")
        tensors.note_writes(self._written)


def _run(actions: list[tuple[str, Action]]) -> None:
    try:
        for name, action in actions:  # noqa: B007
            if message := action():
                raise LaunchError(message.decode("utf-8", "replace"))
    except LaunchError as error:
        raise error.within(f"kernel '{name}'") from None


def _actions_of(call: KernelCall) -> list[Action]:
    if call.host_work:
        return [call.host_work]
    if call.driver.inspects_arguments:
        return [partial(_replay_watched, call)]
    return [function.prepared(grid, block, arguments) for function, grid, block, arguments in call.launches]


def _replay_watched(recorded: KernelCall) -> None:
    """Replay a call launch by launch, so that a profile can time it, or another recording can take it in."""
    with watching.watched(recorded.driver, recorded.name) as call, recorded.driver.inspecting(recorded.views):
        call.views, call.borrowed = recorded.views, recorded.borrowed
        call.tensors, call.written = recorded.tensors, recorded.written
        if recorded.host_work:
            call.on_host(recorded.host_work)
        for function, grid, block, arguments in recorded.launches:
            watching.intercepted(function).run(grid, block, arguments)
