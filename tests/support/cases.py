"""Reads and checks the cases in conformance/. Its README describes their format."""

import re
import tomllib
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pytest

import okl_py as okl

FOLDER = Path(__file__).parents[1] / "conformance"


@dataclass
class Case:
    path: Path
    spec: dict

    @property
    def name(self):
        return self.path.stem

    @property
    def kernel(self):
        return self.spec.get("kernel", "k")

    @property
    def props(self):
        return self.spec.get("props", {})

    @property
    def marks(self):
        """Any other warning stays an error."""
        expected = [self.spec["warning"]] if "warning" in self.spec else []
        return [pytest.mark.filterwarnings(f"ignore:.*{re.escape(text)}") for text in expected]

    def arguments(self):
        scope = dict(vars(np))
        for name, text in self.spec["args"].items():
            scope[name] = eval(text, scope)
        return {name: scope[name] for name in self.spec["args"]}

    def expected(self):
        """Every array argument as it must be after the launch."""
        before = self.arguments()
        changed = {name: eval(text, {**vars(np), **before}) for name, text in self.spec.get("expect", {}).items()}
        return {name: changed.get(name, value) for name, value in before.items() if isinstance(value, np.ndarray)}

    def verify(self, arrays):
        for name, expected in self.expected().items():
            actual = arrays[name].ravel()
            expected = np.broadcast_to(np.ravel(expected), actual.size)
            if actual.dtype.kind == "f":
                tolerance = 1e-5 if actual.itemsize == 4 else 1e-12
                np.testing.assert_allclose(actual, expected, rtol=tolerance, atol=tolerance, err_msg=name)
            else:
                np.testing.assert_array_equal(actual, expected, err_msg=name)

    def run(self, device, **props):
        """Gives the arguments, as the launch has left them."""
        kernel, arguments = (device.buildKernel(self.path, self.kernel, {**self.props, **props}), self.arguments())
        if self.spec.get("launch_error"):
            with pytest.raises(okl.LaunchError):
                kernel(*arguments.values())
        else:
            kernel(*arguments.values())
        self.verify(arguments)
        return arguments


def load(path):
    return Case(path, tomllib.loads(re.search(r"/\* case\n(.*?)\*/", path.read_text(encoding="utf-8"), re.DOTALL)[1]))


CASES = [load(path) for path in sorted(FOLDER.glob("*.okl"))]


def cases(*prefixes, having="args"):
    """A mark that runs a test for each case that has some key, and whose name starts with one of `prefixes`."""
    chosen = [case for case in CASES if having in case.spec and case.name.startswith(prefixes or "")]
    return pytest.mark.parametrize("case", [pytest.param(case, id=case.name, marks=case.marks) for case in chosen])
