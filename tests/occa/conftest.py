import os
import shlex
import sys
from dataclasses import dataclass
from pathlib import Path

import pytest

from tests.cpp.programs import opencl_compiler
from tests.support import toolchains

HERE = Path(__file__).parent


def compile(folder, *arguments):
    toolchains.run(toolchains.program("c++"), "-std=c++17", "-fPIC", *arguments, cwd=folder)


def linking(folder):
    return f"-L{folder}", f"-Wl,-rpath,{folder}"


def link_stand_in(objects, folder, *flags):
    libraries = *linking(objects), "-ldrivers", "-lOpenCL", "-ldl"
    compile(folder, "-shared", objects / "occa.o", *flags, "-o", "libocca.so", *libraries)


@pytest.fixture(scope="session")
def stand_in_build(tmp_path_factory):
    opencl_compiler()
    folder, source = tmp_path_factory.mktemp("stand_in"), HERE / "stand_in"
    compile(folder, "-c", f"-I{source}", source / "occa.cpp", HERE / "program.cpp")
    compile(folder, "-shared", source / "drivers.cpp", "-o", "libdrivers.so")
    link_stand_in(folder, folder)
    compile(folder, "program.o", "-o", "program", *linking(folder), "-locca")
    return folder


@pytest.fixture(scope="session")
def real_build(tmp_path_factory):
    if not (root := os.environ.get("OKL_TEST_OCCA")):
        pytest.skip("OKL_TEST_OCCA names no installed OCCA")
    folder, root = tmp_path_factory.mktemp("real"), Path(root).absolute()
    compile(folder, f"-I{root}/include", HERE / "program.cpp", "-o", "program", *linking(root / "lib"), "-locca")
    return folder


@dataclass
class Program:
    """program.cpp, with a folder and an OCCA cache of its own."""

    path: Path
    folder: Path
    is_real: bool = False

    def command(self, words, mode="Serial"):
        platform = 0
        if mode == "OpenCL":
            from okl_py.runtime.drivers.opencl.driver import OpenClDriver

            name = toolchains.device(mode).name
            platform = next(found["platform_id"] for found in OpenClDriver.devices() if found["name"] == name)
        return [self.path, mode, platform, "k.okl", *words.split()]

    def start(self, *command, env=None, **options):
        settings = {"OCCA_CACHE_DIR": str(self.folder / "occa"), "OCCA_DIR": os.environ.get("OKL_TEST_OCCA", "")}
        return toolchains.run(*command, cwd=self.folder, env=settings | (env or {}), **options)

    def alone(self, words, mode="Serial", **options):
        return self.start(*self.command(words, mode), **options)

    def run(self, words, *flags, mode="Serial", **options):
        return self.start(sys.executable, "-m", "okl_py", "run", *flags, "--", *self.command(words, mode), **options)

    def exported(self, *flags):
        """The settings of `okl run --env`, as a shell reads them."""
        exports = self.start(sys.executable, "-m", "okl_py", "run", "--env", *flags).stdout
        return dict(word.split("=", 1) for word in shlex.split(exports) if word != "export")

    def write(self, text, name="k.okl"):
        (self.folder / name).write_text(text)

    def entries(self):
        return sorted((self.folder / "occa/cache").glob("*-okl-*"))


@pytest.fixture
def stand_in(stand_in_build, tmp_path):
    return Program(stand_in_build / "program", tmp_path)


@pytest.fixture
def real(real_build, tmp_path):
    return Program(real_build / "program", tmp_path, is_real=True)


@pytest.fixture(params=["stand_in", "real"])
def program(request):
    return request.getfixturevalue(request.param)


def arrays(result):
    return [list(map(float, line.split()[1:])) for line in result.stdout.splitlines() if line.startswith("=")]
