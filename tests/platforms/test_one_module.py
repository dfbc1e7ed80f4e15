"""What depends on the system is in okl_py/system.py."""

import re

from tests.support import toolchains

PACKAGE = toolchains.ROOT / "okl_py"
MAY_DEPEND = ("system.py", "occa/", "cli/run.py", "runtime/drivers/cuda_hip/hip")
"""All but the first are `okl run` and the HIP runtime, which are for Linux alone."""
DEPENDENT = re.compile(
    r"sys\.platform|os\.name\b|platform\.system|import (fcntl|msvcrt|pwd|resource|select|signal)\b|shlex\.split"
    r"|os\.(register_at_fork|fork|gete?uid|killpg|setpriority|sched_|waitpid|memfd_create|uname|O_PATH|RTLD_)"
    r"""|["']/(proc|sys|dev/shm|tmp)\b|CDLL\((None|")|pass_fds|process_group|preexec_fn"""
)


def test_no_other_module_depends_on_the_system():
    texts = {path.relative_to(PACKAGE).as_posix(): path.read_text("utf-8") for path in PACKAGE.rglob("*.py")}
    found = {name: match[0] for name, text in texts.items() if (match := DEPENDENT.search(text))}
    assert "system.py" in found
    assert {name: text for name, text in found.items() if not name.startswith(MAY_DEPEND)} == {}
