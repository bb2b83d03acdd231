"""Writing tables that a spreadsheet opens safely."""

import csv
import io
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from napari_bpt_retrieval.engine.measuring.shapes import Row

_FORMULA_STARTS = ("=", "+", "-", "@")


def write_csv(path: Path, rows: Sequence[Row]) -> None:
    """Write rows that may differ in their columns, as images differ in their channels."""
    columns = dict.fromkeys(["file", "plane"] if not rows else (key for row in rows for key in row))
    text = io.StringIO()
    writer = csv.DictWriter(text, columns)
    writer.writerow({column: _as_text(column, "") for column in columns})
    for row in rows:
        writer.writerow({key: _as_text(value, key) for key, value in row.items()})
    content = text.getvalue()
    # Without a byte order mark, Excel reads other scripts in the system's code page.
    path.write_bytes(content.encode("ascii" if content.isascii() else "utf-8-sig"))


def _as_text(value: Any, column: str) -> Any:
    """Keep a spreadsheet from running a name. With "./", it still names the same file."""
    if not (isinstance(value, str) and (value.startswith(_FORMULA_STARTS) or value[:1].isspace())):
        return value
    return ("./" if column == "file" else "'") + value
