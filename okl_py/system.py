"""What differs between Linux, macOS and Windows.

No other module asks which system this is, or uses what one of them lacks. The exceptions are `okl run` and the
HIP runtime, which are for Linux alone. Every command imports this module, so its functions import what only they need.
"""

from __future__ import annotations

import errno
import os
import re
import shlex
import stat
import sys
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

if sys.platform == "win32":
    import _winapi
    import msvcrt
else:
    import fcntl
if TYPE_CHECKING:
    import ctypes
    import subprocess

T = TypeVar("T")

IS_LINUX = sys.platform == "linux"
IS_MACOS = sys.platform == "darwin"
IS_WINDOWS = sys.platform == "win32"
HAS_SHORT_LONG = IS_WINDOWS
"""Whether `long` has only 32 bits in this system's C++ compilers, which include CUDA's."""


# Paths and the command line

HOME_VARIABLE = "USERPROFILE" if IS_WINDOWS else "HOME"
SEPARATORS = ("/", "\\") if IS_WINDOWS else ("/",)


def with_slashes(path: str) -> str:
    """The same path, for a tool that would take Windows's backslashes for escapes."""
    return path.replace(os.sep, "/")


def split_words(text: str) -> list[str]:
    """Split flags or a command as a shell does. On Windows a backslash escapes only a double quote."""
    if IS_WINDOWS:
        text = re.sub(r"""('[^']*')|\\(?!")""", lambda found: found[1] or "\\\\", text)
    return shlex.split(text)


def expand_wildcards(names: Sequence[str]) -> list[str]:
    """Windows's shells leave `*.okl` for the program to expand. A pattern that matches nothing stays as it is."""
    if not IS_WINDOWS:
        return list(names)
    from glob import glob

    return [found for name in names for found in sorted(glob(name.replace("[", "[[]"))) or [name]]


def terminal_has_colours() -> bool:
    """Windows's old console prints the codes as they are. Its newer terminals each set a variable."""
    names = ("WT_SESSION", "TERM_PROGRAM", "TERM")
    return os.environ.get("TERM") != "dumb" and (not IS_WINDOWS or any(map(os.environ.get, names)))


def is_closed_pipe(error: OSError) -> bool:
    return isinstance(error, BrokenPipeError) or (IS_WINDOWS and error.errno == errno.EINVAL and not error.filename)


@contextmanager
def as_one_word(folder: str) -> Iterator[str]:
    """A name for a folder that can stand in a line of flags, whatever characters the folder's own name has.

    Not every reader of flags knows quotes, so where possible the folder is opened, and named by its descriptor.
    """
    if not has_proc():
        yield f'"{with_slashes(folder)}"'
        return
    descriptor = os.open(folder, os.O_PATH)
    try:
        yield f"{os.path.realpath('/proc/self/fd')}/{descriptor}"
    finally:
        os.close(descriptor)


# Files


def is_private(status: os.stat_result) -> bool:
    """Whether only this user or root can write to a folder. On Windows the status does not say, so it is trusted."""
    return IS_WINDOWS or (status.st_uid in (os.getuid(), 0) and not status.st_mode & (stat.S_IWGRP | stat.S_IWOTH))


def last_change_ns(status: os.stat_result) -> int:
    """When a file last changed. On Windows `st_ctime` is when it was created."""
    return status.st_mtime_ns if IS_WINDOWS else status.st_ctime_ns


def lock_byte(descriptor: int, byte: int, locked: bool) -> bool:
    """Lock or unlock one byte of a file, or give False if another process has it. No child inherits the lock."""
    try:
        if sys.platform == "win32":
            os.lseek(descriptor, byte, os.SEEK_SET)
            msvcrt.locking(descriptor, msvcrt.LK_NBLCK if locked else msvcrt.LK_UNLCK, 1)
        else:
            fcntl.lockf(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB if locked else fcntl.LOCK_UN, 1, byte)
    except (PermissionError, BlockingIOError):
        return False
    return True


# What only Linux's /proc tells


def has_proc() -> bool:
    return IS_LINUX and os.path.isdir("/proc/self")


def is_holder_stopped(descriptor: int, byte: int) -> bool:
    """Whether a signal, such as that of Ctrl-Z, is known to have stopped the process that has locked a byte."""
    if not has_proc():
        return False
    import struct

    flock = struct.Struct("hhqqi4x")  # The kind of lock, the origin of its start, its start, length and process.
    with suppress(OSError):
        answer = fcntl.fcntl(descriptor, fcntl.F_GETLK, flock.pack(fcntl.F_WRLCK, os.SEEK_SET, byte, 1, 0))
        return Path(f"/proc/{flock.unpack(answer)[-1]}/stat").read_bytes().rpartition(b") ")[2].startswith(b"T")
    return False


def is_mapped(part_of_name: str) -> bool:
    """Whether a process of this machine is known to have loaded a file with that in its name."""
    for process in filter(str.isdigit, os.listdir("/proc") if has_proc() else ()):
        with suppress(OSError):
            if os.fsencode(part_of_name) in Path("/proc", process, "maps").read_bytes():
                return True
    return False


@cache
def processor() -> dict[str, str]:
    """The fields that describe the first core, such as `model name` and `flags`, if they are listed."""
    with suppress(OSError), open("/proc/cpuinfo", encoding="utf-8", errors="replace") as file:
        first = file.read(8192).partition("\n\n")[0]
        return {key.strip(): value.strip() for key, _, value in (line.partition(":") for line in first.splitlines())}
    return {}


# Processes

_LOWEST_PRIORITY = 19
_SECONDS_BETWEEN_PEEKS = 0.02


def at_fork(**hooks: Callable[[], object]) -> None:
    """Like `os.register_at_fork`. Windows has no forks."""
    if not IS_WINDOWS:
        os.register_at_fork(**hooks)


def start_group(command: list[str], pipe: int, gives_way: bool, **options: Any) -> subprocess.Popen[bytes]:
    """Start a process that Ctrl-C does not reach. It inherits a pipe, whose name is added to its arguments."""
    import subprocess

    if sys.platform == "win32":
        os.set_handle_inheritable(handle := msvcrt.get_osfhandle(pipe), True)
        flags = subprocess.CREATE_NEW_PROCESS_GROUP | subprocess.CREATE_NO_WINDOW
        flags |= subprocess.IDLE_PRIORITY_CLASS if gives_way else 0
        inherited = subprocess.STARTUPINFO(lpAttributeList={"handle_list": [handle]})
        return subprocess.Popen([*command, str(handle)], creationflags=flags, startupinfo=inherited, **options)
    process = subprocess.Popen([*command, str(pipe)], pass_fds=[pipe], process_group=0, **options)
    if gives_way:
        give_way(process.pid)
    return process


def inherited_pipe(name: str) -> int:
    """The descriptor of the pipe that `start_group` has passed to this process."""
    if sys.platform == "win32":
        return msvcrt.open_osfhandle(int(name), os.O_WRONLY)
    return int(name)


def give_way(process: int) -> None:
    """Let a process run only when a core is idle, or with the lowest priority where there is no such policy.

    It may then take any core, since it would never run on the one to which MPI has bound a busy rank.
    """
    with suppress(OSError):
        os.setpriority(os.PRIO_PROCESS, process, _LOWEST_PRIORITY)
    with suppress(OSError, AttributeError):
        os.sched_setscheduler(process, os.SCHED_IDLE, os.sched_param(0))
    with suppress(OSError, AttributeError):
        os.sched_setaffinity(process, range(os.cpu_count() or 1))


def kill_group(leader: subprocess.Popen[bytes] | None = None) -> None:
    """Kill a process of `start_group`, by default this one. But for Windows, its children are killed with it."""
    import signal

    if IS_WINDOWS:
        return leader.kill() if leader else os._exit(1)
    os.killpg(leader.pid if leader else 0, signal.SIGKILL)


def wait_to_read(pipe: int, seconds: float) -> bool:
    """Whether a pipe has data, or has ended, within some time."""
    if sys.platform == "win32":
        deadline = time.monotonic() + seconds
        with suppress(OSError):
            while not _winapi.PeekNamedPipe(msvcrt.get_osfhandle(pipe), 0)[0]:
                if time.monotonic() > deadline:
                    return False
                time.sleep(_SECONDS_BETWEEN_PEEKS)
        return True
    import select

    arrivals = select.poll()
    arrivals.register(pipe, select.POLLIN)
    return bool(arrivals.poll(1000 * seconds))


# Libraries

CUDA_DRIVER = "nvcuda.dll" if IS_WINDOWS else "libcuda.so.1"
GNU_OPENMP = "libgomp.1.dylib" if IS_MACOS else "libgomp.so.1"
NVRTC_WHEELS = (
    {"nvrtc64_130_0.dll": "nvidia/cu13/bin/x86_64", "nvrtc64_120_0.dll": "nvidia/cuda_nvrtc/bin"}
    if IS_WINDOWS
    else {"libnvrtc.so.13": "nvidia/cu13/lib", "libnvrtc.so.12": "nvidia/cuda_nvrtc/lib"}
)
"""Each NVRTC that will do, and its folder among Python's packages."""
NVRTC_BUILTINS = "nvrtc-builtins64_{}{}.dll" if IS_WINDOWS else "libnvrtc-builtins.so.{}.{}"
CUDA_TOOLKIT_FOLDERS = ("bin/x64", "bin") if IS_WINDOWS else ("lib64",)
MEMORY_FOLDERS = (Path("/dev/shm"),) if IS_LINUX else ()
"""Folders that anybody can write to, beside the temporary one."""
_OPAQUE_BYTES = 256
"""A size that holds a `sem_t` or a `pthread_attr_t` on every system."""
_DEEP_STACK_BYTES = 2**25
_stack_size_lock = threading.Lock()


@cache
def c_library() -> ctypes.CDLL:
    """The functions that Python itself is linked with. On Windows, those of the kernel."""
    import ctypes

    return ctypes.CDLL("kernel32" if IS_WINDOWS else None)


@cache
def math_library() -> ctypes.CDLL:
    """Only glibc has one apart from its C library."""
    import ctypes

    with suppress(OSError):
        return ctypes.CDLL("libm.so.6")
    return c_library()


def loaded_library(name: str) -> ctypes.CDLL:
    """Take a lasting reference to a library of the CPU modes, or raise OSError if it is not loaded."""
    import ctypes

    return ctypes.CDLL(name, os.RTLD_NOLOAD)


def library_with(function: object) -> str:
    """The file of the loaded library that has a C function, as the loader names it. It is empty if there is none."""
    import ctypes

    found = (ctypes.c_char_p * 4)()  # It is a Dl_info, which begins with the name of the file.
    dladdr = getattr(c_library(), "dladdr", None) or ctypes.CDLL("libdl.so.2").dladdr
    return os.fsdecode(found[0] or b"") if dladdr(function, found) else ""


def with_deep_stack(compile: Callable[[], T]) -> T:
    """Call a compiler that is a library. On Windows a long expression would overflow the caller's small stack."""
    if not IS_WINDOWS:
        return compile()
    from concurrent.futures import ThreadPoolExecutor

    with ThreadPoolExecutor(1) as pool:
        with _stack_size_lock:
            usual = threading.stack_size(_DEEP_STACK_BYTES)
            try:
                result = pool.submit(compile)
            finally:
                threading.stack_size(usual)
        return result.result()


def thread_stack_bytes() -> int:
    """The default size of a new thread's stack. It is not `ulimit -s` if that is unlimited, or has been changed."""
    if IS_WINDOWS:
        return 2**20  # A program may ask for more when it is linked.
    import ctypes

    attributes, size = ctypes.create_string_buffer(_OPAQUE_BYTES), ctypes.c_size_t()
    c_library().pthread_attr_init(attributes)
    c_library().pthread_attr_getstacksize(attributes, ctypes.byref(size))
    c_library().pthread_attr_destroy(attributes)
    return size.value


class NativeFlag:
    """A flag that a thread of a C library can set by calling `set(handle)`, even while Python shuts down."""

    def __init__(self) -> None:
        import ctypes

        library = c_library()
        create = library["CreateEventW" if IS_WINDOWS else "malloc"]
        create.restype = ctypes.c_void_p
        if IS_WINDOWS:
            self.handle, self.set = ctypes.c_void_p(create(None, False, False, None)), library.SetEvent
        else:
            self.handle, self.set = ctypes.c_void_p(create(ctypes.c_size_t(_OPAQUE_BYTES))), library.sem_post
            library.sem_init(self.handle, 0, 0)

    def take(self) -> bool:
        """Clear the flag, and say whether it was set."""
        library = c_library()
        return not (library.WaitForSingleObject(self.handle, 0) if IS_WINDOWS else library.sem_trywait(self.handle))
