"""`okl compile` and `okl clear`."""

from __future__ import annotations

import argparse
import re
import shutil
from typing import Any

from okl_py.cli.parser import properties
from okl_py.config.properties import flatten
from okl_py.diagnostics import TranslationError
from okl_py.storage import cache_root


def compile(options: argparse.Namespace) -> None:
    from okl_py.runtime.device import Device, kernel_names

    settings: dict[str, Any] = {}
    for text in options.device_props:
        settings |= flatten(text)
    device, props = Device(settings | ({"mode": options.mode} if options.mode else {})), properties(options)
    names = options.kernels or kernel_names(device, options.file, props)
    if not names:
        raise TranslationError(f"{options.file} has no @kernel")
    for name in names:
        device.build_kernel(options.file, name, props)
        print(f"built {name} for {device.mode} on {device.name}")


def clear(options: argparse.Namespace) -> None:
    """Delete only our own folders, since OKL_CACHE_DIR may name one that holds other things."""
    root = cache_root()
    kinds = "kernels|contenders|digests|bookkeeping" + ("|grammar|run|tuning|autotune" if options.all else "")
    ours = rf"({kinds})-v\d+"
    folders = [path for path in sorted(root.iterdir()) if re.fullmatch(ours, path.name)] if root.is_dir() else []
    for folder in folders:
        shutil.rmtree(folder)
        print(f"deleted {folder}")
    if not folders:
        print(f"nothing to delete in {root}")
