"""The configurations that tuning tries, and the kernel that each builds."""

from __future__ import annotations

import itertools
from collections.abc import Callable
from typing import Any

from okl_py.config.options import Options
from okl_py.diagnostics import BuildError, TranslationError, warn
from okl_py.runtime import cache
from okl_py.runtime.kernel import Kernel, origin
from okl_py.tuning.results import key_of

Config = dict[str, Any]
"""A configuration: one value for each of some properties, by keys such as `defines/B`."""
Choices = dict[str, list[Any]]
"""The values to try for each property."""


def combinations(choices: Choices) -> list[Config]:
    return [dict(zip(choices, values, strict=True)) for values in itertools.product(*choices.values())]


def user_config_of(config: Config, choices: Choices, base: Config) -> Config:
    """A configuration as the user's functions see it: with every tuned key, and each define under its bare name too."""
    unset = {key: base.get(key, getattr(Options, key.removeprefix("okl/"), None)) for key in choices}
    user_config = unset | config
    return user_config | {key.removeprefix("defines/"): value for key, value in user_config.items()}


def included_contents(kernel: Kernel) -> list[str]:
    """The digest of each file that a kernel's source includes."""
    return [digest for digest in origin(kernel)[1].inputs.values() if digest]


class Candidates:
    """The kernel of each configuration, which is built when it is first needed. `baseline` is the default's."""

    def __init__(self, build: Callable[[Config], Kernel], default: Config) -> None:
        self.baseline = build(default)
        self._build, self._default = build, default
        self._outcomes: dict[str, Kernel | str] = {key_of(default): self.baseline}

    def outcome(self, config: Config) -> Kernel | str:
        """The kernel of a configuration, or the first line of the error if it does not build."""
        if (key := key_of(config)) not in self._outcomes:
            try:
                self._outcomes[key] = self._build(config)
            except (TranslationError, BuildError) as error:
                self._outcomes[key] = error.message.partition("\n")[0]
        return self._outcomes[key]

    def kernel(self, config: Config) -> Kernel:
        """The kernel of a configuration that is known to build."""
        kernel = self.outcome(config)
        assert isinstance(kernel, Kernel)
        return kernel

    def includes(self, config: Config) -> str:
        """One digest of all the files that a configuration includes, or nothing if it does not build."""
        outcome = self.outcome(config)
        return "" if isinstance(outcome, str) else cache.digest(repr(included_contents(outcome)))

    def without_idle_defines(self, choices: Choices) -> Choices:
        """Hold each define that changes nothing at its default, since its values would all time the same code."""
        for key in [key for key in choices if key.startswith("defines/")]:
            values = [self._default[key], *(value for value in choices[key] if value != self._default[key])]
            held = choices | {key: values[:1]}
            if values[1:] and not any(self._matters(config, key, values[1:]) for config in combinations(held)):
                name = key.removeprefix("defines/")
                warn(
                    f"the define '{name}' is not tuned, since kernel '{self.baseline.name}' is the same "
                    "for each of its values; does the source read it, and under that name?"
                )
                choices = held
        return choices

    def _matters(self, config: Config, key: str, others: list[Any]) -> bool:
        """Whether any of some other values for a key changes the code of a configuration."""
        return any(self._code(config | {key: value}) != self._code(config) for value in others)

    def _code(self, config: Config) -> object:
        outcome = self.outcome(config)
        return outcome if isinstance(outcome, str) else origin(outcome)[1].loadable
