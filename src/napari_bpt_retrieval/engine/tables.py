"""What a search has found, as tables: by object, by image, by group and by drawn region."""

import math
import threading
from collections import defaultdict
from collections.abc import Callable, Sequence
from functools import cached_property
from itertools import product
from typing import TYPE_CHECKING

from napari_bpt_retrieval.engine.checking.estimating import ClassEstimate, Estimator
from napari_bpt_retrieval.engine.errors import SettingsError, TooManyHitsError
from napari_bpt_retrieval.engine.measuring.coverage import Coverage, Status, list_filters
from napari_bpt_retrieval.engine.measuring.naming import GROUPS, find_groups, name_image, readable
from napari_bpt_retrieval.engine.measuring.objects import ObjectTable
from napari_bpt_retrieval.engine.measuring.shapes import Row
from napari_bpt_retrieval.engine.search import Hit, ImageKey
from napari_bpt_retrieval.engine.search.fitted_search import Search
from napari_bpt_retrieval.engine.search.rois import Roi

if TYPE_CHECKING:
    import pandas as pd

_COUNT_COLUMNS = ("file", "plane", "count", "status", "class", "accepted", "scene", "checked")
_WHOLE_NUMBERS = ("count", "accepted", "filtered_out", "site", "time", "parent_id")
_INTERVAL = ("estimate", "low", "high")
_UM2_IN_MM2 = 1e6


class Tables:
    """The tables of everything that a search has found. `Results.tables` makes them.

    Each is worked out when it is first asked for, whatever `top` and `per_image` are.

    Examples
    --------
    >>> tables = results.tables()
    >>> len(tables.objects()) == int(tables.counts()["count"].sum())
    True
    """

    def __init__(
        self,
        search: Search,
        found: Callable[[], Sequence[Hit]],
        estimator: Callable[[], Estimator],
        stop: threading.Event | None,
    ) -> None:
        self.search, self._find, self._estimator = search, found, estimator
        self.object_table = ObjectTable(search, lambda: self._found, stop)

    @cached_property
    def hits(self) -> list[Hit]:
        """All that was found and that the filters keep. The object with ID 1 is the first."""
        return self.object_table.apply_filters(self._found)

    def objects(self) -> "pd.DataFrame":
        """Return a row for each of `hits`, with its measurements, its parts and its children."""
        return make_frame(self.object_table.make_rows(self.hits), ["id", "file", "plane", "class"])

    def columns(self, class_name: str | None = None) -> list[str]:
        """Return the measurements that a filter or a threshold can use, for `class_name` or any."""
        return self.object_table.list_columns(class_name)

    def counts(self) -> "pd.DataFrame":
        """Return a row for each image and class, as in `counts.csv`."""
        return make_frame(self._count_by_image(), _COUNT_COLUMNS)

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
        return make_frame(self._count_by_group(groups), [*groups, "class", "count"])

    def counts_in_rois(self) -> "pd.DataFrame":
        """Return a row for each drawn region and class, with its area and the density."""
        return make_frame(self._count_by_roi(), ["file", "plane", "roi", "class", "count"])

    def plan_files(self) -> dict[str, Callable[[], list[Row]]]:
        # By name, what gives the rows of an export's tables. They have to find everything.
        files = {"counts.csv": self._count_by_image}
        files["estimate.csv"] = lambda: [each.to_row() for each in self.estimate_counts()]
        if set(self.groups) - {"site"}:
            files["summary.csv"] = lambda: self._count_by_group(())
        if self.object_table.rois:
            files["roi-counts.csv"] = self._count_by_roi
        if skipped := sorted(self.search.catalogue.plain.index.skipped.items()):
            files["skipped.csv"] = lambda: [{"file": readable(p), "reason": r} for p, r in skipped]
        return files

    def estimate_counts(self, images: frozenset[ImageKey] | None = None) -> list[ClassEstimate]:
        try:
            return [] if self._by_place is None else self._estimator().estimate(images)
        except TooManyHitsError:  # in a search that lacks some of the checks
            return []

    def has_more(self, image: ImageKey, name: str, count: int) -> bool:
        """Whether `image` may have more than `count` objects of the class `name`, unfiltered."""
        found = (self._by_place or {}).get((image, name), ())
        is_counted = image in self.coverage.statuses and self._is_complete(image, name)
        return len(found) > count or not is_counted

    @cached_property
    def coverage(self) -> Coverage:
        return Coverage(self.search)

    @cached_property
    def _by_place(self) -> dict[tuple[ImageKey, str], list[Hit]] | None:
        """What was found in each image and class; None if that is too much to count."""
        by_place = defaultdict(list)
        try:
            for hit in self._found:
                by_place[hit.image, hit.class_name].append(hit)
        except TooManyHitsError:  # the best few can still be exported
            return None
        return by_place

    @cached_property
    def _found(self) -> Sequence[Hit]:
        return self._find()

    @cached_property
    def _groups(self) -> dict[ImageKey, Row]:
        is_current, index = self.coverage.is_current, self.search.catalogue.index
        return {
            image: find_groups(image, self._get_scene(image), index if is_current(image) else None)
            for image in self.coverage.statuses
        }

    @cached_property
    def _positives(self) -> dict[Hit, Row]:
        """What the thresholds say of each hit that the filters keep."""
        return self.object_table.apply_thresholds(self.hits) if self._by_place else {}

    def _get_scene(self, image: ImageKey) -> str:
        return self.coverage.items[image].scene if image in self.coverage.items else ""

    def _get_status(self, image: ImageKey, name: str) -> Status:
        status = self.coverage.statuses[image][name]
        is_too_many = status is Status.COMPLETE and self._by_place is None
        return Status.TOO_MANY_HITS if is_too_many else status

    def _is_complete(self, image: ImageKey, name: str) -> bool:
        return self._get_status(image, name) is Status.COMPLETE

    def _tally(self, images: Sequence[ImageKey], name: str, roi: Roi | None = None) -> Row:
        """Count one class in some images, or in a drawn region of one."""
        found = [hit for image in images for hit in (self._by_place or {}).get((image, name), ())]
        found = [hit for hit in found if roi.holds(hit.drawn.centroid[-2:])] if roi else found
        request, kept = self.search.request, [hit for hit in found if hit in self._positives]
        row: Row = {"count": len(kept), "accepted": sum(hit.grade > 0 for hit in kept)}
        if request.filters:
            row["filtered_out"] = len(found) - len(kept)
        for title in (each.title for each in request.thresholds if each.class_name in (None, name)):
            calls = [own for hit in kept if (own := self._positives[hit][title]) is not None]
            row[title] = sum(calls) if calls or not kept else None
            row[f"{title}_share"] = sum(calls) / len(calls) if calls else None
        is_complete = all(self._is_complete(image, name) for image in images)
        return row if is_complete else dict.fromkeys(row)

    def _count_by_image(self) -> list[Row]:
        groups = self.groups
        return [
            dict.fromkeys(_COUNT_COLUMNS)
            | name_image(image)
            | {"status": self._get_status(image, name).value, "class": name}
            | {"scene": self._get_scene(image)}
            | {"checked": self.coverage.describe_checks(image, name)}
            | {group: own[group] for group in groups}
            | self._tally([image], name)
            for image, own in self._groups.items()
            for name in self.search.classes
        ]

    def _count_by_group(self, groups: Sequence[str]) -> list[Row]:
        groups = groups or [group for group in self.groups if group != "site"]
        members, rows = defaultdict(list), []
        for image, own in self._groups.items():
            members[tuple((own | name_image(image))[group] for group in groups)].append(image)
        for values in sorted(members, key=lambda key: [(each is None, each) for each in key]):
            images = members[values]
            estimates = {each.name: each for each in self.estimate_counts(frozenset(images))}
            for name in self.search.classes:
                uncounted = sum(not self._is_complete(image, name) for image in images)
                row = dict(zip(groups, values, strict=True))
                row |= {"class": name, "images": len(images), "uncounted": uncounted}
                row |= self._tally(images, name) | dict.fromkeys((*_INTERVAL, "frames"))
                if not uncounted and (known := estimates.get(name)):
                    row["frames"] = known.frames
                    # The frames say how many objects there are, but not how many a filter keeps.
                    if not (math.isnan(known.total.value) or list_filters(self.search, name)):
                        row |= zip(_INTERVAL, known.total, strict=True)
                rows.append(row)
        return rows

    def _count_by_roi(self) -> list[Row]:
        rows, groups = list[Row](), self.groups
        for image, own in self._groups.items():
            place: Row = name_image(image) | {group: own[group] for group in groups}
            for roi, name in product(self.object_table.rois.get(image, ()), self.search.classes):
                size = self.coverage.items[image].pixel_size
                area = size and float(roi.area * size[0] * size[1])
                row: Row = {**place, "roi": roi.name, "class": name}
                row |= {"status": self._get_status(image, name).value}
                row |= self._tally([image], name, roi)
                row |= {"area_px": roi.area, "area_um2": area}
                row["per_megapixel"] = (count := row["count"]) and 1e6 * count / roi.area
                row["per_mm2"] = area and count and _UM2_IN_MM2 * count / area
                rows.append(row)
        return rows


def make_frame(rows: Sequence[Row], least: Sequence[str] = ()) -> "pd.DataFrame":
    """Return rows as a DataFrame. Without any, it still has the `least` columns."""
    import pandas as pd

    table = pd.DataFrame(rows) if rows else pd.DataFrame(columns=list(least))
    whole = [column for column in table if column in _WHOLE_NUMBERS]
    return table.astype(dict.fromkeys(whole, "Int64"))
