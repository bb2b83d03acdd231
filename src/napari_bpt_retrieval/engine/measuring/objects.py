"""The table of objects: a row for each, with its parts, its parent and its children."""

import threading
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import cache, cached_property
from numbers import Real
from typing import NamedTuple

from napari_bpt_retrieval.engine.errors import SettingsError
from napari_bpt_retrieval.engine.mask import Mask
from napari_bpt_retrieval.engine.measuring.measurements import measure, part_columns
from napari_bpt_retrieval.engine.measuring.naming import groups_of, plane_text, readable
from napari_bpt_retrieval.engine.measuring.shapes import Row
from napari_bpt_retrieval.engine.search import Hit, ImageKey, RegionMatch
from napari_bpt_retrieval.engine.search.criteria import Filter, Threshold
from napari_bpt_retrieval.engine.search.fitted_search import Search
from napari_bpt_retrieval.engine.search.nesting import ancestors
from napari_bpt_retrieval.engine.search.overlap import Neighbours
from napari_bpt_retrieval.engine.search.rois import Roi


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
        self.groups = cache(self._groups)

    @cached_property
    def rois(self) -> Mapping[ImageKey, Sequence[Roi]]:
        """The drawn regions whose pixels are here, under the names that hits give their images."""
        catalogue, by_image = self._search.catalogue, defaultdict(list)
        for roi in sorted(self._request.rois, key=lambda roi: roi.name):
            if roi.digest == catalogue.digest_of(roi.image):
                for image in self._search.images(frozenset([roi.image])) or ():
                    by_image[image].append(roi)
        return dict(by_image)

    def kept(self, hits: Iterable[Hit]) -> list[Hit]:
        """Return the hits that the filters keep."""
        hits = list(hits)
        if not self._request.filters:
            return hits
        judged, twins = self._judge(hits)
        return [hit for hit in hits if twins[hit] not in judged.left_out]

    def rows(self, hits: Sequence[Hit]) -> list[Row]:
        """Return a row for each hit. Its ID is its place in `hits`, from 1."""
        judged, twins = self._judge(hits)
        ids, rows = {twins[hit]: number for number, hit in enumerate(hits, 1)}, []
        for number, hit in enumerate(hits, 1):
            row = self._identity(number, hit) | judged.rows[twins[hit]]
            if parent := judged.parents.get(twins[hit]):
                row["parent_id"] = ids.get(parent)
            rows.append(row | _terms(hit.regions))
        return rows

    def part_rows(self, hits: Sequence[Hit]) -> list[Row]:
        """Return a row for each part that each hit has."""
        return [
            self._identity(number, hit)
            | {"label": label, "part": self._search.part_names[hit.class_name].get(label, "")}
            | own
            | _terms([region for region in hit.regions if region.label == label])
            for number, (hit, measured) in enumerate(
                zip(hits, measure(hits, self._stop), strict=True), 1
            )
            for label, own in measured.parts.items()
        ]

    def positives(self, hits: Sequence[Hit]) -> dict[Hit, Row]:
        """Return what each threshold says of each hit: True, False, or None if it has no value."""
        if not self._request.thresholds:
            return {hit: {} for hit in hits}
        judged, twins = self._judge(hits)
        titles = [each.title for each in self._request.thresholds]
        return {
            hit: {title: judged.rows[twins[hit]].get(title) for title in titles} for hit in hits
        }

    def _groups(self, image: ImageKey, scene: str, is_readable: bool = True) -> Row:
        return groups_of(image, scene, self._search.catalogue.index, is_readable=is_readable)

    def _identity(self, number: int, hit: Hit) -> Row:
        row = {
            "id": number,
            "file": readable(hit.path.as_posix()),
            "plane": plane_text(hit.plane),
            "class": hit.class_name,
        }
        named = {"scene": hit.scene or None} | self.groups(hit.image, hit.scene)
        return row | {column: value for column, value in named.items() if value is not None}

    def _judge(self, hits: Sequence[Hit]) -> tuple[_Judged, dict[Hit, Hit]]:
        """Judge hits among all that are found, where that matters. Say which stands for each."""
        request = self._request
        found = (
            self._found() if self._search.parents or request.filters or request.thresholds else []
        )
        known = {(hit.key, hit.class_name): hit for hit in found}
        twins = {hit: known.get((hit.key, hit.class_name), hit) if known else hit for hit in hits}
        every = list(dict.fromkeys([*found, *twins.values()]))
        judged = _Judged(self._measure(every), _parents(every, self._search.parents), set())
        self._apply_criteria(judged, set(found))
        return judged, twins

    def _measure(self, hits: Sequence[Hit]) -> dict[Hit, Row]:
        rows, parents = {}, self._search.parents
        for hit, measured in zip(hits, measure(hits, self._stop), strict=True):
            names = self._search.part_names[hit.class_name]
            missing = sorted({region.label for region in hit.regions if region.missing})
            row = {
                "distance": float(hit.distance),
                "probability": float(hit.probability),
                "verdict": hit.verdict,
                "grade": float(hit.grade),
                "missing_labels": " ".join(map(str, missing)),
            }
            row |= measured.whole | (part_columns(measured, names) if len(names) > 1 else {})
            if self.rois:
                row["roi"] = "; ".join(roi.name for roi in self.rois_of(hit))
            row |= {"parent_id": None, "has_parent": False} if hit.class_name in parents else {}
            row |= {f"{name}_count": 0 for name in parents if parents[name] == hit.class_name}
            rows[hit] = row
        return rows

    def rois_of(self, hit: Hit) -> list[Roi]:
        """Return the drawn regions in which a hit's centroid lies."""
        return [roi for roi in self.rois.get(hit.image, ()) if roi.holds(hit.drawn.centroid[-2:])]

    def _apply_criteria(self, judged: _Judged, found: set[Hit]) -> None:
        """Children come first, since a parent may be judged by how many it has."""
        (rows, parents, left_out), request = judged, self._request
        for criterion in request.filters + request.thresholds:
            _check_column(criterion, rows)
        for hit in sorted(rows, key=lambda h: -len(ancestors(h.class_name, self._search.parents))):
            row = rows[hit]
            if hit in parents:
                row["has_parent"] = True
            if not all(f.keeps(row[f.column]) for f in request.filters if _concerns(f, hit, row)):
                left_out.add(hit)
            elif hit in parents and hit in found:
                rows[parents[hit]][f"{hit.class_name}_count"] += 1
            for each in (each for each in request.thresholds if _concerns(each, hit, row)):
                value = row[each.column]
                row[each.title] = None if value is None else bool(value >= each.value)
        while orphans := {hit for hit in parents if parents[hit] in left_out} - left_out:
            left_out |= orphans


def numeric_columns(rows: Iterable[Row]) -> list[str]:
    """Return the measurements that some row has a number for."""
    return list(
        dict.fromkeys(
            column
            for row in rows
            for column, value in row.items()
            if isinstance(value, Real)
            and column not in ("id", "parent_id", "site", "time")
            and not column.startswith("distance_")
            and not column.endswith("_positive")
        )
    )


def _concerns(criterion: Filter | Threshold, hit: Hit, row: Row) -> bool:
    return criterion.class_name in (None, hit.class_name) and criterion.column in row


def _check_column(criterion: Filter | Threshold, rows: Mapping[Hit, Row]) -> None:
    column = criterion.column
    own = [row for hit, row in rows.items() if criterion.class_name in (None, hit.class_name)]
    if own and not any(isinstance(row.get(column), Real) for row in own):
        fault = f"There is no measurement {column!r}"
        if any(row.get(column, "") is None for row in own):
            fault = f"No object has a value for {column!r}, as where files give no pixel size"
        raise SettingsError(f"{fault}. Choose from {', '.join(numeric_columns(own))}.")


def _parents(hits: Sequence[Hit], classes: Mapping[str, str]) -> dict[Hit, Hit]:
    """Give each child the object of its parent class that holds over half of it, holes included."""
    from scipy.ndimage import binary_fill_holes

    outer: defaultdict[tuple[ImageKey, str], Neighbours[Hit]] = defaultdict(Neighbours)
    for hit in hits:
        if hit.class_name in classes.values():
            whole = Mask(hit.box, binary_fill_holes(hit.drawn.labels))
            outer[hit.image, hit.class_name].add(whole, hit)
    parents = {}
    for hit in (hit for hit in hits if hit.class_name in classes):
        near = outer[hit.image, classes[hit.class_name]].near(hit.drawn)
        shares = Counter({parent: hit.drawn.overlap(mask) for mask, parent in near.items()})
        if (
            2 * shares.total() > hit.drawn.area
        ):  # one on the line between two goes to the larger share
            parents[hit] = shares.most_common(1)[0][0]
    return parents


def _terms(regions: Sequence[RegionMatch]) -> Row:
    totals: dict[str, float] = {}
    for region in regions:
        for name, value in region.terms.items():
            column = f"distance_{name.replace(' ', '_')}"
            totals[column] = totals.get(column, 0.0) + float(value)
    return totals
