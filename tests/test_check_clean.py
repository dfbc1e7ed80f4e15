"""The Check mode raises no false alarm, and computes what Serial does."""

import pytest

from tests import toolchains
from tests.cases import cases


@pytest.fixture
def check():
    return toolchains.device("Check")


@cases()
def test_conformance_case(case, check):
    case.run(check)
