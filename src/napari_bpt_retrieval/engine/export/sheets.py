"""Contact sheets: as a picture, and as HTML for a notebook."""

import base64
import html
import io
import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from functools import lru_cache, partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageDraw, ImageFont, PngImagePlugin

from napari_bpt_retrieval.engine.errors import RetrievalError
from napari_bpt_retrieval.engine.export.thumbnails import BACKGROUND, draw_thumbnail, thumbnail
from napari_bpt_retrieval.engine.images.files import EXPORT_MARK
from napari_bpt_retrieval.engine.mask import Mask
from napari_bpt_retrieval.engine.measuring.naming import readable
from napari_bpt_retrieval.engine.search import Example, Hit
from napari_bpt_retrieval.engine.search.request import PLAIN_CLASS

_HITS_PER_SHEET = 100
# Their thumbnails, 230 MB, are drawn together, so that a file is seldom decoded twice.
_SHEETS_AT_ONCE = 100
_PNG_HEADER = 33  # bytes, after which other chunks may come
_MANY_HITS = 300  # more get small thumbnails
_SIZE, _SMALL_SIZE, _GAP, _LINE = 176, 88, 10, 16
_MOST_COLUMNS = 10
_HITS_IN_A_NOTEBOOK = 60
_INKS = {"rejected": "#ff6b6b", "unmarked": "#f0f0f0"}
_ACCEPTED_INK = "#5fd068"
_FAINT_INK = "#a8acb4"


class _Cell(NamedTuple):
    picture: NDArray[np.uint8]
    title: str
    name: str
    ink: str = _INKS["unmarked"]


def plan_sheets(
    hits: Sequence[Hit], example: Example
) -> Iterator[tuple[str, Callable[[Path], None]]]:
    """Yield the name of each sheet of an export, and what writes it. Call those in order."""
    size = _SMALL_SIZE if len(hits) > _MANY_HITS else _SIZE
    at_once, cells = _SHEETS_AT_ONCE * _HITS_PER_SHEET, list[_Cell]()

    def write(start: int, path: Path) -> None:
        if start % at_once == 0:
            cells[:] = _make_cells(hits[start : start + at_once], example, start + 1, size)
        _write_png(path, _lay_out(cells[: 1 + _HITS_PER_SHEET], size))
        del cells[1 : 1 + _HITS_PER_SHEET]  # the query stays

    for page, start in enumerate(range(0, len(hits), _HITS_PER_SHEET), start=1):
        yield f"contact-sheet{f'-{page}' * (page > 1)}.png", partial(write, start)


def _write_png(path: Path, rgb: NDArray[np.uint8]) -> None:
    """Pillow tries every filter on each row, which takes nearly twice as long."""
    import imagecodecs

    encoded = imagecodecs.png_encode(rgb, level=1, filter=imagecodecs.PNG.FILTER.UP)
    with path.open("wb") as file:
        file.write(encoded[:_PNG_HEADER])
        PngImagePlugin.putchunk(file, b"tEXt", f"Software\0{EXPORT_MARK}".encode())
        file.write(encoded[_PNG_HEADER:])


def _lay_out(cells: Sequence[_Cell], size: int) -> NDArray[np.uint8]:
    columns = min(len(cells), _MOST_COLUMNS, math.ceil(math.sqrt(2 * len(cells))))
    width, height = size + _GAP, size + 2 * _LINE + _GAP + 4
    rows, points = math.ceil(len(cells) / columns), 13 if size == _SIZE else 10
    sheet = np.array(Image.new("RGB", (columns * width + _GAP, rows * height + _GAP), BACKGROUND))
    for number, cell in enumerate(cells):
        place = sheet[_GAP + number // columns * height :, _GAP + number % columns * width :]
        place[:size, :size] = cell.picture
        title = _typeset(cell.title, cell.ink, points, size, keeps_end=False)
        name = _typeset(cell.name, _FAINT_INK, points, size, keeps_end=True)  # it says the most
        for top, line in (size + 3, title), (size + 3 + _LINE, name):
            place[top : top + _LINE, : line.shape[1]] = line
    return sheet


def _typeset(text: str, ink: str, points: int, room: int, *, keeps_end: bool) -> NDArray[np.uint8]:
    """Return a line of text, with dots for what has no room. Pillow takes ten times as long."""
    letters = [_draw_letter(each, ink, points) for each in " ".join(text.splitlines()) or " "]
    dots, end = [_draw_letter(".", ink, points)] * 3, 0 if keeps_end else -1
    if (excess := sum(each.shape[1] for each in letters) - room) > 0:
        excess += 3 * dots[0].shape[1]
        while excess > 0:
            excess -= letters.pop(end).shape[1]
        letters = dots + letters if keeps_end else letters + dots
    return np.concatenate(letters, axis=1)


@lru_cache(2048)
def _draw_letter(letter: str, ink: str, points: int) -> NDArray[np.uint8]:
    font = ImageFont.load_default(points)
    picture = Image.new("RGB", (round(font.getlength(letter)), _LINE), BACKGROUND)
    ImageDraw.Draw(picture).text((0, 0), letter, ink, font)
    return np.asarray(picture)


def render_html(hits: Sequence[Hit], example: Example) -> str:
    """Return the first hits as a self-contained piece of HTML."""
    shown = list(hits)[:_HITS_IN_A_NOTEBOOK]
    try:
        figures = "".join(map(_format_figure, _make_cells(shown, example, 1)))
    except RetrievalError as error:  # a notebook would show a traceback in place of the results
        return f"<p>{html.escape(str(error))}</p>"
    summary = f"{len(hits)} hit{'' if len(hits) == 1 else 's'}"
    summary += f"; the first {len(shown)} are shown" * (len(shown) < len(hits))
    return f'<p>{summary}</p><div style="display:flex;flex-wrap:wrap;gap:8px">{figures}</div>'


def _make_cells(
    hits: Sequence[Hit], example: Example, first_id: int, size: int = _SIZE
) -> list[_Cell]:
    source, space = example.image.source, hits[0].space if hits else None
    picture = draw_thumbnail(
        source, example.image.plane, Mask.around(example.labels), space, size, {}
    )
    cells = [_Cell(picture, "Query", readable(source.path.name) if source.path else "")]
    pictures: dict[Hit, NDArray[np.uint8]] = {}
    for _, group in itertools.groupby(sorted(hits, key=lambda h: h.image), lambda h: h.image):
        source = (own := list(group))[0].open_source()
        pictures |= {hit: thumbnail(hit, size, source=source) for hit in own}
    for number, hit in enumerate(hits, start=first_id):
        missing = sum(region.missing for region in hit.regions)
        notes = [hit.class_name] * (hit.class_name != PLAIN_CLASS)
        notes += [hit.verdict] * (hit.verdict != "unmarked")
        notes += [f"{missing} missing"] * bool(missing)
        title = f"#{number}   {hit.distance:.3f}   {', '.join(notes)}"
        name = readable(hit.path.as_posix()) + (f" {list(hit.plane)}" if hit.plane else "")
        cells.append(_Cell(pictures[hit], title, name, _INKS.get(hit.verdict, _ACCEPTED_INK)))
    return cells


def _format_figure(cell: _Cell) -> str:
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
