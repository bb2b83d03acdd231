"""The table of objects: a row for each, with its parts, its parent and its children."""

import re
import threading
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import cache, cached_property, partial
from itertools import chain
from numbers import Real
from typing import NamedTuple

from scipy import ndimage

from napari_bpt_retrieval.engine.errors import SettingsError
from napari_bpt_retrieval.engine.index import Index
from napari_bpt_retrieval.engine.mask import Mask
from napari_bpt_retrieval.engine.measuring.measurements import compare_parts, measure
from napari_bpt_retrieval.engine.measuring.naming import find_groups, name_image
from napari_bpt_retrieval.engine.measuring.shapes import Row
from napari_bpt_retrieval.engine.search import Hit, ImageKey, RegionMatch
from napari_bpt_retrieval.engine.search.criteria import Filter, Threshold
from napari_bpt_retrieval.engine.search.fitted_search import Search
from napari_bpt_retrieval.engine.search.nesting import ancestors
from napari_bpt_retrieval.engine.search.overlap import Neighbours
from napari_bpt_retrieval.engine.search.rois import Roi

_NO_MEASUREMENT = re.compile("parent_id|.*_positive", re.DOTALL)


class _Judged(NamedTuple):
    """Hits, after the filters and thresholds."""

    rows: dict[Hit, Row]
    parents: dict[Hit, Hit]
    left_out: set[Hit]


class ObjectTable:
    """Measures any hits of one search. Their children are counted among all that it has `found`."""

    def __init__(
        self, search: Search, found: Callable[[], Sequence[Hit]], stop: threading.Event | None
    ) -> None:
        self._search, self._request, self._found, self._stop = search, search.request, found, stop
        self._name_image = cache(partial(_name_known_groups, search.catalogue.index))

    @cached_property
    def rois(self) -> Mapping[ImageKey, Sequence[Roi]]:
        """The drawn regions whose pixels are here, under the names that hits give their images."""
        catalogue, by_image = self._search.catalogue, defaultdict(list)
        for roi in sorted(self._request.rois, key=lambda roi: roi.name):
            if roi.digest == catalogue.digest_of(roi.image):
                for image in self._search.images(frozenset([roi.image])) or ():
                    by_image[image].append(roi)
        return dict(by_image)

    def apply_filters(self, hits: Iterable[Hit]) -> list[Hit]:
        """Return the hits that the filters keep."""
        hits = list(hits)
        if not self._request.filters:
            return hits
        judged, twins = self._judge(hits)
        return [hit for hit, twin in zip(hits, twins, strict=True) if twin not in judged.left_out]

    def apply_thresholds(self, hits: Sequence[Hit]) -> dict[Hit, Row]:
        """Return what each threshold says of each hit: True, False, or None if it has no value."""
        if not (titles := [each.title for each in self._request.thresholds]):
            return {hit: {} for hit in hits}
        judged, twins = self._judge(hits)
        calls = ({title: judged.rows[twin].get(title) for title in titles} for twin in twins)
        return dict(zip(hits, calls, strict=True))

    def make_rows(self, hits: Sequence[Hit]) -> list[Row]:
        """Return a row for each hit. Its ID is its place in `hits`, from 1."""
        judged, twins = self._judge(hits)
        ids, rows = {twin: number for number, twin in enumerate(twins, 1)}, []
        for number, (hit, twin) in enumerate(zip(hits, twins, strict=True), 1):
            rows.append(self._identify(number, hit) | judged.rows[twin] | _sum_terms(hit.regions))
            if twin in judged.parents:
                rows[-1]["parent_id"] = ids.get(judged.parents[twin])
        return rows

    def make_part_rows(self, hits: Sequence[Hit]) -> list[Row]:
        """Return a row for each part that each hit has."""
        measured = zip(hits, measure(hits, self._stop), strict=True)
        return [
            self._identify(number, hit)
            | {"label": label, "part": self._search.part_names[hit.class_name].get(label, "")}
            | own
            | _sum_terms([region for region in hit.regions if region.label == label])
            for number, (hit, (_, parts)) in enumerate(measured, 1)
            for label, own in parts.items()
        ]

    def list_columns(self, class_name: str | None) -> list[str]:
        """Return the measurements of all that is found, in one class or with None in any."""
        rows = self._judged_found.rows
        return _list_measurements([rows[h] for h in rows if class_name in (None, h.class_name)])

    def _identify(self, number: int, hit: Hit) -> Row:
        name, groups = self._name_image(hit.image, hit.scene)
        return {"id": number, **name, "class": hit.class_name, **groups}

    def _judge(self, hits: Sequence[Hit]) -> tuple[_Judged, Sequence[Hit]]:
        """Judge hits among all that are found, where that matters. Say which stands for each."""
        if not (self._search.parents or self._request.filters or self._request.thresholds):
            return _Judged(self._measure(hits), {}, set()), hits
        judged = self._judged_found
        if all(hit in judged.rows for hit in hits):
            return judged, hits
        images = {hit.image for hit in hits}
        known = {(hit.key, hit.class_name): hit for hit in judged.rows if hit.image in images}
        twins = [known.get((hit.key, hit.class_name), hit) for hit in hits]
        others = [twin for twin in twins if twin not in judged.rows]
        return self._apply_criteria(self._found(), others) if others else judged, twins

    @cached_property
    def _judged_found(self) -> _Judged:
        return self._apply_criteria(self._found(), [])

    def _measure(self, hits: Sequence[Hit]) -> dict[Hit, Row]:
        rows, parents = {}, self._search.parents
        for hit, measured in zip(hits, measure(hits, self._stop), strict=True):
            missing = sorted({region.label for region in hit.regions if region.missing})
            rows[hit] = row = {
                "distance": float(hit.distance),
                "probability": float(hit.probability),
                "verdict": hit.verdict,
                "grade": float(hit.grade),
                "missing_labels": " ".join(map(str, missing)),
                **measured.whole,
            }
            if len(names := self._search.part_names[hit.class_name]) > 1:
                row |= compare_parts(measured, names)
            if self.rois:
                drawn, centroid = self.rois.get(hit.image, ()), hit.drawn.centroid[-2:]
                row["roi"] = "; ".join(roi.name for roi in drawn if roi.holds(centroid))
            row |= {"parent_id": None, "has_parent": False} if hit.class_name in parents else {}
            row |= {f"{name}_count": 0 for name in parents if parents[name] == hit.class_name}
        return rows

    def _apply_criteria(self, found: Sequence[Hit], others: Sequence[Hit]) -> _Judged:
        """Judge the found hits, and others that do not count as anyone's children."""
        request, nesting, uncounted = self._request, self._search.parents, set(others)
        rows = self._measure([*found, *others])
        parents, left_out = _find_parents(list(rows), nesting), set()
        for criterion in request.filters + request.thresholds:
            _check_column(criterion, rows)
        depths = {name: len(ancestors(name, nesting)) for name in self._search.classes}
        # Children come first, since a parent may be judged by how many it has.
        for hit, row in sorted(rows.items(), key=lambda pair: -depths[pair[0].class_name]):
            if hit in parents:
                row["has_parent"] = True
            if not all(f.keeps(row[f.column]) for f in request.filters if _concerns(f, hit, row)):
                left_out.add(hit)
            elif hit in parents and hit not in uncounted:
                rows[parents[hit]][f"{hit.class_name}_count"] += 1
            for each in (each for each in request.thresholds if _concerns(each, hit, row)):
                value = row[each.column]
                row[each.title] = None if value is None else bool(value >= each.value)
        while orphans := {hit for hit in parents if parents[hit] in left_out} - left_out:
            left_out |= orphans
        return _Judged(rows, parents, left_out)


def _list_measurements(rows: Sequence[Row]) -> list[str]:
    """Return the measurements that some row has a number for."""
    columns = (c for c in dict.fromkeys(chain(*rows)) if not _NO_MEASUREMENT.fullmatch(c))
    return [c for c in columns if any(isinstance(row.get(c), Real) for row in rows)]


def _concerns(criterion: Filter | Threshold, hit: Hit, row: Row) -> bool:
    return criterion.class_name in (None, hit.class_name) and criterion.column in row


def _check_column(criterion: Filter | Threshold, rows: Mapping[Hit, Row]) -> None:
    column = criterion.column
    own = [row for hit, row in rows.items() if criterion.class_name in (None, hit.class_name)]
    if own and not any(isinstance(row.get(column), Real) for row in own):
        fault = f"There is no measurement {column!r}"
        if any(row.get(column, "") is None for row in own):
            fault = f"No object has a value for {column!r}, as where files give no pixel size"
        raise SettingsError(f"{fault}. Choose from {', '.join(_list_measurements(own))}.")


def _find_parents(hits: Sequence[Hit], classes: Mapping[str, str]) -> dict[Hit, Hit]:
    """Give each child the object of its parent class that holds over half of it, holes included."""
    outer: defaultdict[tuple[ImageKey, str], Neighbours[Hit]] = defaultdict(Neighbours)
    for hit in hits:
        if hit.class_name in classes.values():
            whole = Mask(hit.box, ndimage.binary_fill_holes(hit.drawn.labels))
            outer[hit.image, hit.class_name].add(whole, hit)
    parents = {}
    for hit in (hit for hit in hits if hit.class_name in classes):
        near = outer[hit.image, classes[hit.class_name]].near(hit.drawn)
        shares = Counter({parent: hit.drawn.overlap(mask) for mask, parent in near.items()})
        if 2 * shares.total() > hit.drawn.area:  # between two, it goes to the larger share
            parents[hit] = shares.most_common(1)[0][0]
    return parents


def _sum_terms(regions: Sequence[RegionMatch]) -> Row:
    totals: dict[str, float] = {}
    for region in regions:
        for name, value in region.terms.items():
            column = f"distance_{name.replace(' ', '_')}"
            totals[column] = totals.get(column, 0.0) + float(value)
    return totals


def _name_known_groups(index: Index, image: ImageKey, scene: str) -> tuple[Row, Row]:
    groups = {"scene": scene or None} | find_groups(image, scene, index)
    return name_image(image), {name: own for name, own in groups.items() if own is not None}
