import pytest

pytest.register_assert_rewrite("tests.cpp.scenarios", "tests.cpp.sycl_scenarios")
