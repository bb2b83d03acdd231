"""Which files an export is made of."""

import csv
import io
import itertools
import os
import threading
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import asdict
from functools import cached_property, partial
from pathlib import Path
from typing import Any

from napari_bpt_retrieval.engine.checking.methods_text import describe_methods
from napari_bpt_retrieval.engine.errors import SettingsError, StoppedError
from napari_bpt_retrieval.engine.export.annotations import (
    CocoImage,
    write_coco,
    write_geojson,
    write_rois,
)
from napari_bpt_retrieval.engine.export.categories import Categories
from napari_bpt_retrieval.engine.export.destination import Destination
from napari_bpt_retrieval.engine.export.label_tiffs import write_labels, write_picture
from napari_bpt_retrieval.engine.export.placing import (
    FileNames,
    ImageHits,
    group_sections,
    place_in_file,
    place_in_frame,
)
from napari_bpt_retrieval.engine.export.sheets import plan_sheets
from napari_bpt_retrieval.engine.index import Progress
from napari_bpt_retrieval.engine.measuring.shapes import Row
from napari_bpt_retrieval.engine.search import Frame, Hit
from napari_bpt_retrieval.engine.search.fitted_search import Search
from napari_bpt_retrieval.engine.tables import Tables

FORMATS = ("labels", "csv", "geojson", "rois", "coco", "sheet")
"""What `Results.export` can write."""

_FORMULA_STARTS = ("=", "+", "-", "@")

_Files = Iterator[tuple[str, Callable[[Path], object]]]  # each one's name, and what writes it


def export_hits(
    hits: Sequence[Hit],
    out_dir: str | os.PathLike[str],
    tables: Tables,
    *,
    formats: Sequence[str] = FORMATS,
    only_checked: bool = False,
    further_marks: int = 0,
    overwrite: bool = False,
    progress: Callable[[Progress], None] | None = None,
    stop: threading.Event | None = None,
) -> list[Path]:
    """Write the hits into `out_dir`, all or nothing, and return the files.

    A hit's ID in every format is its place in `hits`, from 1. With `only_checked`, label images
    and COCO show no pixel that has not been checked.
    """
    formats = (formats,) if isinstance(formats, str) else tuple(formats)
    if unknown := [name for name in formats if name not in FORMATS] if formats else ["nothing"]:
        raise SettingsError(f"Cannot export {unknown[0]}. Choose from {', '.join(FORMATS)}.")
    plan = _Plan(list(hits), tables, only_checked)
    files = dict(file for name in FORMATS if name in formats for file in plan.list_files(name))
    with Destination(Path(out_dir), list(files), overwrite) as destination:
        for done, (name, write) in enumerate(files.items()):
            if stop is not None and stop.is_set():
                raise StoppedError("Stopped. Nothing was exported.")
            if progress is not None:
                progress(Progress(done, len(files), "Exporting", 0))
            write(destination.stage(name))
        return destination.commit(_describe_search(tables.search, further_marks, len(hits)))


class _Plan:
    """Names the files of each format. Their contents are worked out as they are written."""

    def __init__(self, hits: list[Hit], tables: Tables, only_checked: bool) -> None:
        self._hits, self._tables, self._only_checked = hits, tables, only_checked
        self._search, self._categories = tables.search, Categories(tables.search)
        self._index, self._sections = tables.search.catalogue.plain.index, group_sections(hits)
        self._has_parts = any(len(parts) > 1 for parts in tables.search.part_names.values())
        self._checked = tables.coverage.find_checked_images() if only_checked else []

    def list_files(self, format: str) -> _Files:
        if format == "csv":
            yield from self._list_tables()
        if format == "sheet":
            yield from plan_sheets(self._hits, self._search.request.classes[0].examples[0])
        if format == "coco":
            yield "coco.json", lambda to: write_coco(to, self._list_for_coco(), self._categories)
        for frame, image in self._frames if format in ("labels", "coco") else ():
            yield f"frames/{image.name}.tif", partial(self._write_frame, frame)
            if format == "labels":
                yield f"frames/{image.name}_masks.tif", partial(write_labels, image=image)
        for path, image in self._images if format in ("labels", "geojson", "rois") else ():
            outlined: dict[str, Any] = {"image": image, "categories": self._categories}
            if format == "geojson":
                yield f"geojson/{image.name}.geojson", partial(write_geojson, **outlined)
            elif format == "rois":
                yield f"rois/{image.name}.zip", partial(write_rois, **outlined)
            elif path not in self._framed_files:
                yield f"labels/{image.name}.tif", partial(write_labels, image=image)
                if self._has_parts:
                    yield f"regions/{image.name}.tif", partial(write_labels, image=image, ids=False)

    def _list_tables(self) -> _Files:
        objects = self._tables.object_table
        tables: dict[str, Callable[[], Sequence[Row]]]
        tables = {"hits.csv": partial(objects.make_rows, self._hits)}
        if self._has_parts:
            tables["regions.csv"] = partial(objects.make_part_rows, self._hits)
        for name, make_rows in (tables | self._tables.plan_files()).items():
            yield name, partial(_write_csv, make_rows)
        yield "methods.txt", self._write_methods

    def _write_methods(self, path: Path) -> None:
        coverage, estimates = self._tables.coverage, self._tables.estimate_counts()
        path.write_text(describe_methods(self._search, coverage, estimates), "utf-8")

    @cached_property
    def _images(self) -> list[tuple[str, ImageHits]]:
        """The files with hits. A checked image without objects is something to train on too."""
        images, names = [], FileNames(self._tables.coverage.paths)
        checked = {path for path, _ in self._checked}
        for path in sorted({*self._sections, *checked}):
            own = self._sections.get(path, [])
            source = own[0].hit.open_source() if own else self._index.open_source(path)
            placed = place_in_file(path, source.planes, own, names)
            images += [(path, each) for each in placed if each.sections or path in checked]
        return images

    @cached_property
    def _frames(self) -> list[tuple[Frame, ImageHits]]:
        """The checks in files that are not checked all through, whose rest is unfit to train on."""
        coverage, frames = self._tables.coverage, []
        names, whole = FileNames(coverage.paths), set(self._checked)
        for frame in (check.frame for check in self._search.checks.all if self._only_checked):
            (path, plane), image = frame.image, self._search.stacks.whole(frame.image)
            if image not in whole and coverage.is_current(image):
                info, own = self._index.open_source(path).info(plane), self._sections.get(path, [])
                frames.append((frame, place_in_frame(frame, info, own, names)))
        return frames

    @cached_property
    def _framed_files(self) -> set[str]:
        return {frame.image[0] for frame, _ in self._frames}

    def _write_frame(self, frame: Frame, path: Path) -> None:
        write_picture(path, self._index.open_source(frame.image[0]).read(frame.plane, frame.box))

    def _list_for_coco(self) -> list[CocoImage]:
        """A trainer takes what is not annotated for background, so no image may seem emptier."""
        coverage, by_plane = self._tables.coverage, defaultdict(list)
        for path in self._sections.keys() - self._framed_files:
            for each in self._sections[path]:
                by_plane[path, each.plane].append(each)
        images = [
            CocoImage((f"frames/{image.name}.tif", ()), image.info.shape, image.sections)
            for _, image in self._frames
        ]
        exported = Counter((hit.image, hit.class_name) for hit in self._hits)
        for image in self._checked if self._only_checked else coverage.items:
            names = () if self._only_checked else self._search.classes
            unfinished = [n for n in names if self._tables.has_more(image, n, exported[image, n])]
            shape = coverage.items[image].image_shape
            for key in self._search.stacks.planes(image):
                if key in by_plane or not unfinished:
                    images.append(CocoImage(key, shape, by_plane[key], unfinished))
        return images


def _write_csv(make_rows: Callable[[], Sequence[Row]], path: Path) -> None:
    """Write rows that may differ in their columns, as images differ in their channels."""
    rows, text = make_rows(), io.StringIO()
    columns = list(dict.fromkeys(itertools.chain(*rows))) or ["file", "plane"]
    writer = csv.writer(text)
    writer.writerow(_format_cell(column, "") for column in columns)
    writer.writerows([_format_cell(row.get(key), key) for key in columns] for row in rows)
    content = text.getvalue()
    # Without a byte order mark, Excel reads other scripts in the system's code page.
    path.write_bytes(content.encode("ascii" if content.isascii() else "utf-8-sig"))


def _format_cell(value: Any, column: str) -> Any:
    """Keep a spreadsheet from running a name. With "./", it still names the same file."""
    if isinstance(value, str) and (value.startswith(_FORMULA_STARTS) or value[:1].isspace()):
        return ("./" if column == "file" else "'") + value
    return None if value != value else value  # NaN is left empty, like any other missing value


def _describe_search(search: Search, further_marks: int, n_hits: int) -> Row:
    request, cutoffs = search.request, search.cutoffs
    in_force = {c.name: c.settings.over(search.classes[c.name].settings) for c in request.classes}
    return {
        "index_settings": search.catalogue.plain.index.settings.to_json(),
        "classes": [
            {"name": name, "cutoff": cutoffs[name], "settings": settings.to_json()}
            for name, settings in in_force.items()
        ],
        **{limit: getattr(request, limit) for limit in ("cutoff", "top", "per_image")},
        "marks": len(request.marks) + further_marks,
        "checks": len(request.checks),
        "filters": list(map(asdict, request.filters)),
        "thresholds": list(map(asdict, request.thresholds)),
        "hits": n_hits,
    }
