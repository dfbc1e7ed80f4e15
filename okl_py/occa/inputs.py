"""What a translation has read, and so what must stay as it is for its record to hold."""

from __future__ import annotations

import os
import re
from collections.abc import Mapping, Sequence
from contextlib import chdir

from okl_py.backends.c.dialect import Dialect
from okl_py.config import paths
from okl_py.config.options import Options
from okl_py.diagnostics import OklError, Source, TranslationError
from okl_py.frontend import files
from okl_py.frontend.preprocessor import Preprocessor
from okl_py.limits import room_to_compile
from okl_py.occa.fields import packed, unpacked
from okl_py.runtime.building import backend_includes

Inputs = dict[str, bytes | None]
"""The content of each file that a translation read, and None for each path where it sought one in vain."""
_QUOTED_INCLUDE = re.compile(r'#\s*include\s*"([^"\n]+)"')
_FLAG_VARIABLES = ("OCCA_CXX", "CXX", "NVCC_PREPEND_FLAGS", "NVCC_APPEND_FLAGS", "HIPCC_COMPILE_FLAGS_APPEND")
"""The environment variables that hold flags beside OCCA's `compiler_flags`, as a compiler's name may."""
_CURRENT_FOLDER = "/proc/self/cwd"
_SETTING = re.compile(r"\$\{([^{}=]+)\}(=(.*))?", re.DOTALL)


def recorded(inputs: Mapping[str, bytes | None]) -> bytes:
    """Triples of a kind, a name and the content, which library/entries.hpp compares at each build."""
    fields: list[bytes | str] = []
    for name, data in inputs.items():
        if setting := _SETTING.fullmatch(name):
            fields += "set" if setting[2] else "unset", setting[1], setting[3] or ""
        else:
            fields += ("no file", name, "") if data is None else ("file", name, data)
    return packed(fields)


def are_unchanged(record: bytes, current_folder: str) -> bool:
    """Whether the files of what `recorded` gave are still as they were."""
    fields = iter(unpacked(record))
    for kind, name, content in zip(fields, fields, fields, strict=True):
        path = os.fsdecode(name).replace(_CURRENT_FOLDER, current_folder, 1)
        if kind in (b"file", b"no file"):
            found = files.read_bytes(path) if os.path.isfile(path) else None
            if found != (content if kind == b"file" else None):
                return False
    return True


def read_until_error(source: Source, dialect: Dialect, options: Options) -> Inputs:
    """A refusal is stored too, and must end when a header is mended."""
    try:
        preprocessor = Preprocessor(options, dialect.macros())
    except OklError:  # One of the defines is wrong, and they are part of the request.
        return {}
    try:
        with room_to_compile():
            preprocessor.run(source)
    except files.UnreadableFile:
        raise
    except OklError:
        pass
    return preprocessor.inputs


def settings_read_by(*values: object) -> Inputs:
    """The environment variables that the paths among some properties name, as `~` and `$NAME/include` do."""
    found: Inputs = {}
    for value in values:
        if isinstance(value, str):
            found |= dict.fromkeys(paths.settings_in(value))
        elif isinstance(value, list):
            found |= settings_read_by(*value)
    return found


def read_by_compiler(translation: str, flags: Sequence[str], folder: str) -> Inputs:
    """The headers that we leave to the backend's compiler. `flags` are all that it gets, but for the environment's.

    OCCA starts that compiler through a shell, which expands variables in the flags, and in the program's current
    folder. So that is where relative paths start, both now and when the library compares the headers again.
    """
    with chdir(folder or "."):
        found = backend_includes.backend_inputs(translation, [*map(paths.expand, [*flags, *_environments_flags()])])
    return {os.path.join(_CURRENT_FOLDER, path): data for path, data in found.items()}


def settings_read_by_compiler(flags: Sequence[str]) -> Inputs:
    """The environment variables that say where the backend's compiler looks for headers."""
    names = [f"${{{name}}}" for name in (*backend_includes.PATH_VARIABLES, *_FLAG_VARIABLES)]
    return settings_read_by(*names, *flags, *_environments_flags())


def _environments_flags() -> list[str]:
    return [flag for name in _FLAG_VARIABLES for flag in backend_includes.split_flags(os.environ.get(name, ""))]


def require_occas_headers(source: Source, options: Options, inputs: Inputs) -> None:
    """We look beside the including file first, and OCCA does not. The program means the header that OCCA finds.

    What is read to tell is added to `inputs`.
    """
    texts = {source.name: source.text} | {path: files.decode(data) for path, data in inputs.items() if data}
    for path, text in texts.items():
        for name in _QUOTED_INCLUDE.findall(text):
            if inputs.get(ours := os.path.join(os.path.dirname(path), name)) is None:
                continue
            for theirs in (os.path.join(folder, name) for folder in (*options.include_paths, "")):
                inputs[theirs] = files.read_bytes(theirs) if os.path.isfile(theirs) else None
                if inputs[theirs] == inputs[ours]:
                    break
                if inputs[theirs] is not None:
                    raise TranslationError(
                        f"'{path}' includes '{name}', which to us is '{ours}' and to OCCA '{theirs}'"
                    )
