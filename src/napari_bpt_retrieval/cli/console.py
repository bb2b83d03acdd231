"""Writing to a terminal. Results go to standard output, and all else to standard error."""

import contextlib
import signal
import sys
import threading
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from napari_bpt_retrieval.engine.index import Progress
from napari_bpt_retrieval.engine.measuring.naming import readable


def printable(text: str) -> str:
    """One line, in which a file's name cannot steer the terminal."""
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in readable(text))


def show(line: str) -> None:
    print(printable(line))


def tell(line: str) -> None:
    print(printable(line), file=sys.stderr)


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def show_table(rows: Sequence[Sequence[str]]) -> None:
    cells = [[printable(cell) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    for row in cells:
        print("  ".join(map(str.ljust, row, widths)).rstrip())


@contextlib.contextmanager
def progress_bar() -> Iterator[Callable[[Progress], None]]:
    """A callback that draws a bar for each stage, if standard error is a terminal."""
    from tqdm import tqdm

    bars: dict[str, Any] = {}

    def close() -> None:
        while bars:
            bars.popitem()[1].close()

    def report(progress: Progress) -> None:
        if not progress.total:  # a notice, which is logged as well
            return
        if progress.message not in bars:
            close()
            bars[progress.message] = tqdm(desc=progress.message, unit="", leave=False, disable=None)
        bar = bars[progress.message]
        bar.total = progress.total
        bar.update(progress.done - bar.n)

    try:
        yield report
    finally:
        close()


@contextlib.contextmanager
def stop_on_interrupt() -> Iterator[threading.Event]:
    """An event that Ctrl+C sets, so that finished work is kept. A second Ctrl+C does not wait."""
    stop = threading.Event()
    previous = signal.getsignal(signal.SIGINT)

    def interrupt(*_: object) -> None:
        stop.set()
        signal.signal(signal.SIGINT, signal.SIG_DFL)

    signal.signal(signal.SIGINT, interrupt)
    try:
        yield stop
    finally:
        signal.signal(signal.SIGINT, previous)
