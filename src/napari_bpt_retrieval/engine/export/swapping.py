"""Putting one folder in the place of another in a single step."""

import ctypes
import os
import sys
from pathlib import Path

_HERE, _EXCHANGE = -100, 2  # Linux's AT_FDCWD; its RENAME_EXCHANGE, and macOS's RENAME_SWAP


def swap_in(new: Path, folder: Path, aside: Path) -> None:
    """Give `new` the name `folder`. What was there ends up at `new` or at `aside`.

    Where the system cannot exchange two names, there is a moment with nothing at `folder`.
    """
    if not folder.exists():
        new.rename(folder)
    elif not _exchange(new, folder):
        try:
            folder.rename(aside)
            new.rename(folder)
        finally:
            if not folder.exists():
                aside.rename(folder)


def _exchange(one: Path, other: Path) -> bool:
    if sys.platform == "win32":
        return False
    libc, names = ctypes.CDLL(None), (os.fsencode(one), os.fsencode(other))
    if hasattr(libc, "renameat2"):
        return bool(libc.renameat2(_HERE, names[0], _HERE, names[1], _EXCHANGE) == 0)
    return hasattr(libc, "renamex_np") and bool(libc.renamex_np(*names, _EXCHANGE) == 0)
