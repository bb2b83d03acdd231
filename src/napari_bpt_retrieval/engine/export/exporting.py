"""Which files an export is made of."""

import os
import threading
from collections import defaultdict
from collections.abc import Callable, Container, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from napari_bpt_retrieval.engine.errors import SettingsError, StoppedError
from napari_bpt_retrieval.engine.export.categories import Categories
from napari_bpt_retrieval.engine.export.checked_frames import CheckedFrame
from napari_bpt_retrieval.engine.export.coco import write_coco
from napari_bpt_retrieval.engine.export.counting import Coverage
from napari_bpt_retrieval.engine.export.destination import Destination
from napari_bpt_retrieval.engine.export.geojson import write_geojson
from napari_bpt_retrieval.engine.export.imagej_rois import write_rois
from napari_bpt_retrieval.engine.export.label_tiffs import write_hit_ids, write_query_labels
from napari_bpt_retrieval.engine.export.placing import frame_names, place_hits
from napari_bpt_retrieval.engine.export.sheets import sheet_files
from napari_bpt_retrieval.engine.export.tables import write_csv
from napari_bpt_retrieval.engine.index import Progress
from napari_bpt_retrieval.engine.measuring.objects import ObjectTable
from napari_bpt_retrieval.engine.measuring.shapes import Row
from napari_bpt_retrieval.engine.search import Example, Hit, ImageKey

FORMATS = ("labels", "csv", "geojson", "rois", "coco", "sheet")

_File = tuple[str, str, Callable[[Path], object]]  # its format, its name, and what writes it


@dataclass(frozen=True)
class Report:
    """What an export says of a search, besides its hits."""

    coverage: Coverage
    objects: ObjectTable
    # By file name. They have to find everything, so they wait to be asked.
    tables: Mapping[str, Callable[[], Sequence[Row]]]
    methods: Callable[[], str]
    categories: Categories
    example: Example  # it opens the contact sheet
    made_with: Mapping[str, Any]


def export_hits(
    hits: Sequence[Hit],
    out_dir: str | os.PathLike[str],
    report: Report,
    *,
    formats: Sequence[str] = FORMATS,
    only_checked: bool = False,
    overwrite: bool = False,
    progress: Callable[[Progress], None] | None = None,
    stop: threading.Event | None = None,
) -> list[Path]:
    """Write the hits into `out_dir`, all or nothing, and return the files.

    A hit's ID in every format is its place in `hits`, from 1. With `only_checked`, label images
    and COCO show no pixel that has not been checked.
    """
    formats = checked_formats(formats)
    files = _files(list(hits), report, only_checked)
    planned = list({file[1]: file for file in files if file[0] in formats}.values())
    with Destination(Path(out_dir), [name for _, name, _ in planned], overwrite) as destination:
        for done, (_, name, write) in enumerate(planned):
            if stop is not None and stop.is_set():
                raise StoppedError("Stopped. Nothing was exported.")
            if progress is not None:
                progress(Progress(done, len(planned), "Exporting", 0))
            write(destination.staged(name))
        return destination.commit({**report.made_with, "hits": len(hits)})


def checked_formats(formats: Sequence[str]) -> tuple[str, ...]:
    formats = (formats,) if isinstance(formats, str) else tuple(formats)
    if unknown := [name for name in formats if name not in FORMATS] if formats else ["nothing"]:
        raise SettingsError(f"Cannot export {unknown[0]}. Choose from {', '.join(FORMATS)}.")
    return formats


def _files(hits: list[Hit], report: Report, only_checked: bool) -> Iterator[_File]:
    coverage, categories = report.coverage, report.categories
    searched, frames = coverage.complete, list[CheckedFrame]()
    if only_checked:
        searched = coverage.checked_files
        frames = _frames(hits, coverage, searched.keys())
    for each in frames:
        yield "labels", f"frames/{each.file}", each.write_pixels
        yield "coco", f"frames/{each.file}", each.write_pixels
        yield "labels", f"frames/{each.name}_masks.tif", each.write_labels
    in_frames = {each.frame.image[0] for each in frames}
    # A checked image without objects is something to train on too.
    known = {path: partial(coverage.index.open_source, path) for path, _ in searched}
    for image in place_hits(hits, coverage.paths, known if only_checked else {}):
        if image.path not in in_frames:
            yield "labels", f"labels/{image.name}.tif", partial(write_hit_ids, image=image)
            if categories.has_parts:
                yield (
                    "labels",
                    f"regions/{image.name}.tif",
                    partial(write_query_labels, image=image),
                )
        outlined: dict[str, Any] = {"image": image, "categories": categories}
        yield "geojson", f"geojson/{image.name}.geojson", partial(write_geojson, **outlined)
        yield "rois", f"rois/{image.name}.zip", partial(write_rois, **outlined)
    yield "csv", "hits.csv", lambda path: write_csv(path, report.objects.rows(hits))
    if categories.has_parts:
        yield "csv", "regions.csv", lambda path: write_csv(path, report.objects.part_rows(hits))
    for name, rows in report.tables.items():
        yield "csv", name, partial(_write_table, rows=rows)
    yield "csv", "methods.txt", lambda path: path.write_text(report.methods(), "utf-8")
    whole = [(number, hit) for number, hit in enumerate(hits, 1) if hit.image[0] not in in_frames]
    yield "coco", "coco.json", lambda path: write_coco(path, whole, searched, frames, categories)
    for name, write in sheet_files(hits, report.example):
        yield "sheet", name, write


def _write_table(path: Path, rows: Callable[[], Sequence[Row]]) -> None:
    write_csv(path, rows())


def _frames(hits: list[Hit], coverage: Coverage, whole: Container[ImageKey]) -> list[CheckedFrame]:
    """Return the checks of the files that are not checked as a whole."""
    frames = [check.frame for check in coverage.current_checks if check.frame.image not in whole]
    by_plane = defaultdict(list)
    for number, hit in enumerate(hits, 1):
        for section in hit.sections():
            by_plane[section.image].append((number, section))
    return [
        CheckedFrame(
            name,
            frame,
            [pair for pair in by_plane[frame.image] if pair[1].drawn.within(frame.box).any()],
            partial(coverage.index.open_source, frame.image[0]),
        )
        for name, frame in zip(frame_names(frames, coverage.paths), frames, strict=True)
    ]
