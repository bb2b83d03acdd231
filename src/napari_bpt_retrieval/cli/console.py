"""Writing to a terminal. Results go to standard output, and all else to standard error."""

import contextlib
import os
import signal
import sys
import threading
from collections.abc import Iterator, Sequence
from typing import Any

from napari_bpt_retrieval import Progress


def make_printable(text: str) -> str:
    """One line, in which a file's name cannot steer the terminal."""
    if text.isascii() and text.isprintable():  # a table may have a million cells
        return text
    with contextlib.suppress(UnicodeEncodeError):  # as the name's owner spelled it, in any locale
        text = os.fsencode(text).decode("utf-8", "backslashreplace")
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)


def show(line: str) -> None:
    print(make_printable(line))


def tell(line: str) -> None:
    print(make_printable(line), file=sys.stderr)


def format_count(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def show_table(rows: Sequence[Sequence[str]]) -> None:
    cells = [[make_printable(cell) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    print("\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in cells))


@contextlib.contextmanager
def watch_progress() -> Iterator[dict[str, Any]]:
    """Yield a call's `progress` and `stop`: a bar for each stage, and an event that Ctrl+C sets.

    So finished work is kept. A second Ctrl+C does not wait.
    """
    from tqdm import tqdm

    bars: dict[str, Any] = {}
    stop = threading.Event()

    def close_bars() -> None:
        while bars:
            bars.popitem()[1].close()

    def report(progress: Progress) -> None:
        if not progress.total:  # a notice, which is logged as well
            return
        if progress.message not in bars:
            close_bars()
            bars[progress.message] = tqdm(desc=progress.message, unit="", leave=False, disable=None)
        bar = bars[progress.message]
        bar.total = progress.total
        bar.update(progress.done - bar.n)

    def interrupt(*_: object) -> None:
        stop.set()
        signal.signal(signal.SIGINT, signal.SIG_DFL)

    previous = signal.signal(signal.SIGINT, interrupt)
    try:
        yield {"progress": report, "stop": stop}
    finally:
        signal.signal(signal.SIGINT, previous)
        close_bars()
