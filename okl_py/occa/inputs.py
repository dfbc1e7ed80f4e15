"""What a translation has read, and so what must stay as it is for its record to hold."""

from __future__ import annotations

import os
import re
from collections.abc import Mapping
from contextlib import suppress

from okl_py.backends.c.dialect import Dialect
from okl_py.diagnostics import OklError, Source, TranslationError
from okl_py.frontend import files
from okl_py.frontend.preprocessor import Preprocessor
from okl_py.limits import room_to_compile
from okl_py.occa.fields import packed
from okl_py.options import Options

Inputs = dict[str, bytes | None]
"""As `Preprocessor.inputs`."""
_QUOTED_INCLUDE = re.compile(r'#\s*include\s*"([^"\n]+)"')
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


def read_until_error(source: Source, dialect: Dialect, options: Options) -> Inputs:
    """A refusal is stored too, and must end when a header is mended."""
    with suppress(OklError), room_to_compile():
        preprocessor = Preprocessor(options, dialect.macros())
        with suppress(OklError):
            preprocessor.run(source)
        return preprocessor.inputs
    return {}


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
