"""What a search has found, as tables: by object, by image, by group and by drawn region."""

import math
import threading
from collections import defaultdict
from collections.abc import Callable, Sequence
from functools import cached_property
from typing import TYPE_CHECKING

from napari_bpt_retrieval.engine.checking.estimating import ClassEstimate, Estimator
from napari_bpt_retrieval.engine.checking.methods_text import methods_text
from napari_bpt_retrieval.engine.errors import SettingsError, TooManyHitsError
from napari_bpt_retrieval.engine.export import Report
from napari_bpt_retrieval.engine.export.categories import Categories
from napari_bpt_retrieval.engine.export.counting import COUNT_COLUMNS, Coverage, Status, coverage
from napari_bpt_retrieval.engine.measuring.naming import GROUPS
from napari_bpt_retrieval.engine.measuring.objects import ObjectTable, numeric_columns
from napari_bpt_retrieval.engine.measuring.shapes import Row
from napari_bpt_retrieval.engine.search import Hit, ImageKey
from napari_bpt_retrieval.engine.search.fitted_search import Search
from napari_bpt_retrieval.engine.search.nesting import ancestors

if TYPE_CHECKING:
    import pandas as pd

_WHOLE_NUMBERS = ("count", "accepted", "filtered_out", "site", "time", "parent_id")
_UM2_IN_MM2 = 1e6


class Tables:
    """The tables of everything that a search has found. `Results.tables` makes them.

    Each is worked out when it is first asked for, whatever `top` and `per_image` are.
    """

    def __init__(
        self,
        search: Search,
        found: Callable[[], Sequence[Hit]],
        estimator: Callable[[], Estimator],
        stop: threading.Event | None,
    ) -> None:
        self._search, self._find, self._estimator = search, found, estimator
        self.object_table = ObjectTable(search, lambda: self._found, stop)

    @cached_property
    def hits(self) -> list[Hit]:
        """All that was found and that the filters keep. The object with ID 1 is the first."""
        return self.object_table.kept(self._found)

    def objects(self) -> "pd.DataFrame":
        """Return a row for each of `hits`, with its measurements, its parts and its children."""
        return as_frame(self._object_rows, ["id", "file", "plane", "class"])

    def columns(self, class_name: str | None = None) -> list[str]:
        """Return the measurements that a filter or a threshold can use."""
        rows = self.object_table.rows(self._found)
        return numeric_columns(row for row in rows if class_name in (None, row["class"]))

    def counts(self) -> "pd.DataFrame":
        """Return a row for each image and class, as in `counts.csv`."""
        return as_frame(self._count_rows(), COUNT_COLUMNS)

    @property
    def groups(self) -> list[str]:
        """Those of "folder", "well", "site" and "time" that some image has."""
        return [g for g in GROUPS if any(own[g] is not None for own in self._groups.values())]

    def counts_by(self, *groups: str) -> "pd.DataFrame":
        """Return a row for each group of images and class, with an error bar where there is one.

        Parameters
        ----------
        *groups
            Some of "folder", "well", "site", "time" and "file". Left out, they are those of
            `summary.csv`: the folder, the well and the time point, where images have them.
        """
        if unknown := [each for each in groups if each not in (*GROUPS, "file")]:
            raise SettingsError(
                f"There is no group {unknown[0]!r}. Choose from {', '.join(GROUPS)}, file."
            )
        return as_frame(self._group_rows(groups), [*groups, "class", "count"])

    def counts_in_rois(self) -> "pd.DataFrame":
        """Return a row for each drawn region and class, with its area and the density."""
        return as_frame(self._roi_rows(), ["file", "plane", "roi", "class", "count"])

    def report(self, made_with: Row, image_count: int) -> Report:
        """Return what an export says of the search, besides its hits."""
        search = self._search
        files = {"counts.csv": self._count_rows}
        files["estimate.csv"] = lambda: [each.to_row() for each in self._estimates()]
        if set(self.groups) - {"site"}:
            files["summary.csv"] = lambda: self._group_rows(())
        if self.object_table.rois:
            files["roi-counts.csv"] = self._roi_rows
        return Report(
            self.coverage,
            self.object_table,
            files,
            lambda: methods_text(search, image_count, self._estimates()),
            Categories(search.request.classes, search.part_names),
            search.request.classes[0].examples[0],
            made_with,
        )

    @cached_property
    def coverage(self) -> Coverage:
        search = self._search
        queries = [each.model.query for each in search.classes.values()]
        within = search.images(search.request.within)
        return coverage(search.catalogue.plain.index, queries, within, search.stacks, search.checks)

    @cached_property
    def _found(self) -> Sequence[Hit]:
        return self._find()

    @cached_property
    def _object_rows(self) -> list[Row]:
        return self.object_table.rows(self.hits)

    @cached_property
    def _groups(self) -> dict[ImageKey, Row]:
        items = self.coverage.items
        return {
            image: self.object_table.groups(
                image,
                items[image].scene if image in items else "",
                Status.CHANGED not in statuses.values(),
            )
            for image, statuses in self.coverage.statuses.items()
        }

    @cached_property
    def _counted(self) -> tuple[Coverage, dict[tuple[ImageKey, str], list[Hit]]]:
        """Which images have a count, and what was found in each, by class."""
        by_place = defaultdict(list)
        try:
            for hit in self._found:
                by_place[hit.image, hit.class_name].append(hit)
        except TooManyHitsError:  # the best few can still be exported
            return self.coverage.without_counts(Status.TOO_MANY_HITS), by_place
        return self.coverage, by_place

    @cached_property
    def _positives(self) -> dict[Hit, Row]:
        """What the thresholds say of each hit that the filters keep."""
        return self.object_table.positives(self.hits) if any(self._counted[1].values()) else {}

    def _tally(self, found: Sequence[Hit], name: str, *, is_complete: bool) -> Row:
        """Count some hits of one class."""
        request, kept = self._search.request, [hit for hit in found if hit in self._positives]
        row: Row = {"count": len(kept), "accepted": sum(hit.grade > 0 for hit in kept)}
        if request.filters:
            row["filtered_out"] = len(found) - len(kept)
        for title in (each.title for each in request.thresholds if each.class_name in (None, name)):
            calls = [own for hit in kept if (own := self._positives[hit][title]) is not None]
            row[title] = sum(calls) if calls or not kept else None
            row[f"{title}_share"] = sum(calls) / len(calls) if calls else None
        return row if is_complete else dict.fromkeys(row)

    def _count_rows(self) -> list[Row]:
        (covered, found), groups = self._counted, self.groups
        return [
            covered.row(image, name)
            | {group: self._groups[image][group] for group in groups}
            | self._tally(found[image, name], name, is_complete=status is Status.COMPLETE)
            for image, statuses in covered.statuses.items()
            for name, status in statuses.items()
        ]

    def _group_rows(self, groups: Sequence[str]) -> list[Row]:
        groups = groups or [group for group in self.groups if group != "site"]
        (covered, found), members = self._counted, defaultdict(list)
        for image in covered.statuses:
            own = self._groups[image] | covered.row(image, next(iter(self._search.classes)))
            members[tuple(own[group] for group in groups)].append(image)
        rows = []
        for values in sorted(members, key=lambda key: [(each is None, each) for each in key]):
            images = members[values]
            estimates = {each.name: each for each in self._estimates(frozenset(images))}
            for name in self._search.classes:
                counted = sum(covered.statuses[image][name] is Status.COMPLETE for image in images)
                hits, is_complete = (
                    [h for i in images for h in found[i, name]],
                    counted == len(images),
                )
                row = dict(zip(groups, values, strict=True))
                row |= {"class": name, "images": len(images), "uncounted": len(images) - counted}
                row |= self._tally(hits, name, is_complete=is_complete)
                row |= dict.fromkeys(("estimate", "low", "high", "frames"))
                if is_complete and (known := estimates.get(name)):
                    row["frames"] = known.frames
                    # The frames say how many objects there are, but not how many a filter keeps.
                    if not (math.isnan(known.total.value) or self._is_filtered(name)):
                        row |= zip(("estimate", "low", "high"), known.total, strict=True)
                rows.append(row)
        return rows

    def _is_filtered(self, name: str) -> bool:
        names = (None, name, *ancestors(name, self._search.parents))
        return any(each.class_name in names for each in self._search.request.filters)

    def _roi_rows(self) -> list[Row]:
        (covered, found), rows, groups = self._counted, [], self.groups
        for image, statuses in covered.statuses.items():
            for roi in self.object_table.rois.get(image, ()):
                size = covered.items[image].pixel_size
                area = size and float(roi.area * size[0] * size[1])
                for name, status in statuses.items():
                    hits = [h for h in found[image, name] if roi in self.object_table.rois_of(h)]
                    known = covered.row(image, name)
                    row = {"file": known["file"], "plane": known["plane"]}
                    row |= {group: self._groups[image][group] for group in groups}
                    row |= {"roi": roi.name, "class": name, "status": status.value}
                    row |= self._tally(hits, name, is_complete=status is Status.COMPLETE)
                    count = row["count"]
                    row |= {"area_px": roi.area, "area_um2": area}
                    row["per_megapixel"] = count and 1e6 * count / roi.area
                    row["per_mm2"] = area and count and _UM2_IN_MM2 * count / area
                    rows.append(row)
        return rows

    def _estimates(self, images: frozenset[ImageKey] | None = None) -> list[ClassEstimate]:
        try:
            return self._estimator().of(images) if self._counted[0] is self.coverage else []
        except TooManyHitsError:
            return []


def as_frame(rows: Sequence[Row], least: Sequence[str] = ()) -> "pd.DataFrame":
    """Return rows as a DataFrame. Without any, it still has the `least` columns."""
    import pandas as pd

    table = pd.DataFrame(rows) if rows else pd.DataFrame(columns=list(least))
    whole = [column for column in table if column in _WHOLE_NUMBERS]
    return table.astype(dict.fromkeys(whole, "Int64"))
