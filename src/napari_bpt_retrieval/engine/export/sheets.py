"""Contact sheets: as a picture, and as HTML for a notebook."""

import base64
import html
import io
import math
import zlib
from collections.abc import Callable, Iterator, Sequence
from functools import lru_cache, partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageDraw, ImageFont, PngImagePlugin

from napari_bpt_retrieval.engine.errors import RetrievalError
from napari_bpt_retrieval.engine.export.placing import by_file
from napari_bpt_retrieval.engine.export.thumbnails import BACKGROUND, example_thumbnail, thumbnail
from napari_bpt_retrieval.engine.images import EXPORT_MARK
from napari_bpt_retrieval.engine.measuring.naming import readable
from napari_bpt_retrieval.engine.search import Example, Hit
from napari_bpt_retrieval.engine.search.request import PLAIN_CLASS

_HITS_PER_SHEET = 100
_SHEETS_AT_ONCE = 30  # their thumbnails are drawn together, so that a file is seldom decoded twice
_MANY_HITS = 300  # more get small thumbnails
_SIZE, _SMALL_SIZE, _GAP, _LINE = 176, 88, 10, 16
_MOST_COLUMNS = 10
_HITS_IN_A_NOTEBOOK = 60
_INKS = {
    "checked": "#5fd068",
    "accepted": "#5fd068",
    "example": "#5fd068",
    "rejected": "#ff6b6b",
    "unmarked": "#f0f0f0",
}
_FAINT_INK = "#a8acb4"


class _Cell(NamedTuple):
    picture: NDArray[np.uint8]
    title: str
    name: str
    ink: str = _INKS["unmarked"]


def contact_sheet(
    hits: Sequence[Hit], example: Example | None = None, *, first_id: int = 1
) -> NDArray[np.uint8]:
    """Captioned thumbnails of the query, if given, and of the hits, as an RGB picture."""
    return np.asarray(_sheet(_cells(hits, example, first_id), _SIZE))


def sheet_files(
    hits: Sequence[Hit], example: Example
) -> Iterator[tuple[str, Callable[[Path], None]]]:
    """Yield the name of each sheet of an export, and what writes it."""
    size, at_once = (
        _SMALL_SIZE if len(hits) > _MANY_HITS else _SIZE,
        _SHEETS_AT_ONCE * _HITS_PER_SHEET,
    )

    @lru_cache(1)
    def cells_from(start: int) -> list[_Cell]:
        return _cells(hits[start : start + at_once], example, start + 1, size)

    def write(start: int, path: Path) -> None:
        query, *cells = cells_from(start - start % at_once)
        text = PngImagePlugin.PngInfo()
        text.add_text("Software", EXPORT_MARK)
        sheet = _sheet([query, *cells[start % at_once :][:_HITS_PER_SHEET]], size)
        sheet.save(path, pnginfo=text, compress_type=zlib.Z_RLE)  # noise has no longer repeats

    for page, start in enumerate(range(0, len(hits), _HITS_PER_SHEET), start=1):
        yield f"contact-sheet{f'-{page}' * (page > 1)}.png", partial(write, start)


def _sheet(cells: Sequence[_Cell], size: int) -> Image.Image:
    columns = max(1, min(len(cells), _MOST_COLUMNS, math.ceil(math.sqrt(2 * len(cells)))))
    width, height = size + _GAP, size + 2 * _LINE + _GAP + 4
    rows = math.ceil(len(cells) / columns)
    sheet = Image.new("RGB", (columns * width + _GAP, rows * height + _GAP), BACKGROUND)
    draw, font = ImageDraw.Draw(sheet), ImageFont.load_default(13 if size == _SIZE else 10)
    for number, cell in enumerate(cells):
        x, y = _GAP + number % columns * width, _GAP + number // columns * height
        sheet.paste(Image.fromarray(cell.picture), (x, y))
        name = " ".join(cell.name.split())
        while font.getlength(name) > size:  # the end of a path says the most
            name = "..." + name[4:]
        title = " ".join(cell.title.splitlines())
        while font.getlength(title) > size:
            title = title[:-4] + "..."
        draw.text((x, y + size + 3), title, cell.ink, font)
        draw.text((x, y + size + 3 + _LINE), name, _FAINT_INK, font)
    return sheet


def sheet_html(hits: Sequence[Hit], example: Example | None = None) -> str:
    """The first hits as a self-contained piece of HTML."""
    shown = list(hits)[:_HITS_IN_A_NOTEBOOK]
    try:
        figures = "".join(map(_figure, _cells(shown, example, 1)))
    except RetrievalError as error:  # a notebook would show a traceback in place of the results
        return f"<p>{html.escape(str(error))}</p>"
    summary = f"{len(hits)} hit{'' if len(hits) == 1 else 's'}"
    summary += f"; the first {len(shown)} are shown" * (len(shown) < len(hits))
    return f'<p>{summary}</p><div style="display:flex;flex-wrap:wrap;gap:8px">{figures}</div>'


def _cells(
    hits: Sequence[Hit], example: Example | None, first_id: int, size: int = _SIZE
) -> list[_Cell]:
    cells = []
    if example is not None:
        picture = example_thumbnail(example, size, hits[0].space if hits else None)
        path = example.image.source.path
        cells.append(_Cell(picture, "Query", readable(path.name) if path else ""))
    pictures: dict[Hit, NDArray[np.uint8]] = {}
    for numbered in by_file(hits).values():
        source = numbered[0][1].open_source()
        pictures |= {hit: thumbnail(hit, size, source=source) for _, hit in numbered}
    for number, hit in enumerate(hits, start=first_id):
        missing = sum(region.missing for region in hit.regions)
        notes = [hit.class_name] * (hit.class_name != PLAIN_CLASS)
        notes += [hit.verdict] * (hit.verdict != "unmarked")
        notes += [f"{missing} missing"] * bool(missing)
        title = f"#{number}   {hit.distance:.3f}   {', '.join(notes)}"
        name = readable(hit.path.as_posix()) + (f" {list(hit.plane)}" if hit.plane else "")
        cells.append(_Cell(pictures[hit], title, name, _INKS[hit.verdict]))
    return cells


def _figure(cell: _Cell) -> str:
    encoded = io.BytesIO()
    Image.fromarray(cell.picture).save(encoded, "JPEG", quality=88, subsampling=0)
    # "tex2jax_ignore" and its later name keep a notebook from reading $...$ in a name as maths.
    return (
        f'<figure class="tex2jax_ignore mathjax_ignore" style="margin:0;width:{_SIZE}px;'
        'font-size:12px;overflow-wrap:anywhere">'
        f'<img alt="" src="data:image/jpeg;base64,{base64.b64encode(encoded.getvalue()).decode()}">'
        f"<figcaption><b>{html.escape(cell.title)}</b><br>{html.escape(cell.name)}</figcaption>"
        "</figure>"
    )
