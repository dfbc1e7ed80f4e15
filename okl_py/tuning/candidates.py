"""The configurations of a search, and the kernel that each builds."""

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
Choices = dict[str, list[Any]]


def combinations(choices: Choices) -> list[Config]:
    return [dict(zip(choices, values, strict=True)) for values in itertools.product(*choices.values())]


def user_config_of(config: Config, choices: Choices, base: Config) -> Config:
    """A configuration as the user's functions see it: with every searched key, and a define under its own name too."""
    unset = {key: base.get(key, getattr(Options, key.removeprefix("okl/"), None)) for key in choices}
    user_config = unset | config
    return user_config | {key.removeprefix("defines/"): value for key, value in user_config.items()}


def included_contents(kernel: Kernel) -> list[str]:
    """The digest of each file that it includes."""
    return [digest for digest in origin(kernel)[1].inputs.values() if digest]


class Candidates:
    """Builds each configuration once."""

    def __init__(self, build: Callable[[Config], Kernel], default: Config) -> None:
        self.baseline = build(default)
        self._build, self._default = build, default
        self._outcomes: dict[str, Kernel | str] = {key_of(default): self.baseline}

    def outcome(self, config: Config) -> Kernel | str:
        """The kernel, or why there is none."""
        if (key := key_of(config)) not in self._outcomes:
            try:
                self._outcomes[key] = self._build(config)
            except (TranslationError, BuildError) as error:
                self._outcomes[key] = error.message.partition("\n")[0]
        return self._outcomes[key]

    def kernel(self, config: Config) -> Kernel:
        """Of a configuration that is known to build."""
        kernel = self.outcome(config)
        assert isinstance(kernel, Kernel)
        return kernel

    def includes(self, config: Config) -> str:
        """One digest of all that a configuration includes. Empty if it does not build, since then none is known."""
        outcome = self.outcome(config)
        return "" if isinstance(outcome, str) else cache.digest(repr(included_contents(outcome)))

    def without_idle_defines(self, choices: Choices) -> Choices:
        """Hold each define that changes nothing at its default. Its values would only race the same code."""
        for key in [key for key in choices if key.startswith("defines/")]:
            values = [self._default[key], *(value for value in choices[key] if value != self._default[key])]
            held = choices | {key: values[:1]}
            if values[1:] and not any(self._matters(config, key, values[1:]) for config in combinations(held)):
                name = key.removeprefix("defines/")
                warn(
                    f"the define '{name}' is not searched, since kernel '{self.baseline.name}' is the same "
                    "for each of its values; does the source read it, and under that name?"
                )
                choices = held
        return choices

    def _matters(self, config: Config, key: str, others: list[Any]) -> bool:
        return any(self._code(config | {key: value}) != self._code(config) for value in others)

    def _code(self, config: Config) -> object:
        outcome = self.outcome(config)
        return outcome if isinstance(outcome, str) else origin(outcome)[1].loadable
