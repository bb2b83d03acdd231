"""Hits drawn into one label image that the user may edit, kept in step with the marks."""

from collections.abc import Hashable, Iterable, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from napari_bpt_retrieval import Hit, ImageKey, Mark, OverlapRule
from napari_bpt_retrieval.plugin.model.drafts import Paint
from napari_bpt_retrieval.plugin.model.marks import Marks
from napari_bpt_retrieval.plugin.model.stamping import stamp

Boxes = list[tuple[slice, ...] | None]


@dataclass(eq=False)
class _Object:
    """One hit, or one object that the user has painted."""

    #: For each of its values in the label image, the query's label.
    regions: dict[int, int]
    class_name: str
    #: The mask that it stands for now, and all that it has stood for.
    mark: Mark | None
    versions: dict[Hashable, Mark]
    #: The key of what the label image last showed of it; another hit may cover a part.
    seen: Hashable = None
    distance: float = float("nan")


class KeptMasks:
    """Each region of each hit has a value of its own, so that touching objects stay apart."""

    def __init__(
        self, image: ImageKey, digest: str | None, window: tuple[int, ...], marks: Marks
    ) -> None:
        """`window` is the box that the label image covers: in a z-stack, with its slices."""
        self.image, self.window, self._axes = image, window, len(window) // 2
        self.shape = tuple(np.subtract(window[self._axes :], window[: self._axes]).tolist())
        self._digest, self._marks = digest, marks
        self._objects: list[_Object] = []

    def value_of(self, hit: Hit | None) -> int:
        owners = [each for each in self._objects if hit and hit.key in each.versions]
        return min(owners[0].regions) if owners else 1

    def add(self, labels: Paint, hits: Iterable[Hit]) -> None:
        known = {key for each in self._objects for key in each.versions}
        for hit in (hit for hit in hits if hit.key not in known):
            mark = hit.mark()
            first = max((max(each.regions) for each in self._objects), default=0) + 1
            regions = dict(enumerate(np.unique(mark.crop[mark.crop > 0]).tolist(), first))
            self._objects.append(
                _Object(regions, hit.class_name, mark, {mark.key: mark}, distance=hit.distance)
            )
            self._draw(labels, self._objects[-1], mark)
        self._note_what_shows(labels)

    def read_edits(self, labels: Paint, new_class: str, new_region: int) -> list[Mark]:
        """Accept edited masks and new values, reject erased masks, and return the accepted."""
        boxes = _boxes(labels)
        known = {value for each in self._objects for value in each.regions}
        self._objects += [
            _Object({value: new_region}, new_class, None, {})
            for value, box in enumerate(boxes, 1)
            if box and value not in known
        ]
        add, remove = [], []
        for each in self._objects:
            now = self._read(labels, boxes, each.regions)
            if (now and now.key) == each.seen:
                continue
            before, each.seen = each.mark, now and now.key
            grade = self._marks.grade_of(before.key) if before else 0
            remove += list(each.versions)
            original = next(iter(each.versions.values()), None)
            if original and not (now and OverlapRule().overrules(now, original.mask)):
                add.append(replace(original, grade=-1.0))  # or else the search would list it again
            if now:
                each.versions[now.key] = now
                add.append(
                    replace(now, grade=grade if grade > 0 else 1.0, class_name=each.class_name)
                )
            each.mark = now
        self._marks.change(add, remove, f"your edit in {self.image[0]}")
        return [mark for mark in add if mark.grade > 0]

    def follow_marks(self, labels: Paint) -> bool:
        """Draw again what an undone mark has brought back, and tell whether there was any."""
        redrawn = False
        for each in self._objects:
            accepted = [m for key, m in each.versions.items() if self._marks.grade_of(key) > 0]
            if accepted and (each.mark is None or self._marks.grade_of(each.mark.key) <= 0):
                labels[np.isin(labels, list(each.regions))] = 0
                self._draw(labels, each, accepted[-1])
                redrawn = True
        if redrawn:
            self._note_what_shows(labels)
        return redrawn

    def rename_class(self, old: str, new: str) -> None:
        for each in self._objects:
            each.class_name = new if each.class_name == old else each.class_name

    def table(self, listed: Iterable[Hit]) -> dict[str, list[Any]]:
        distances = {hit.key: hit.distance for hit in listed}
        names = ("label", "hit", "region", "class", "file", "distance", "verdict")
        rows = []
        for number, each in enumerate(self._objects, 1):
            if each.mark is not None:
                each.distance = distances.get(each.mark.key, each.distance)
                grade, mark = self._marks.grade_of(each.mark.key), self._marks.get(each.mark.key)
                each.class_name = (mark and mark.class_name) or each.class_name
                verdict = "accepted" if grade > 0 else "rejected" if grade else "unmarked"
                rows += [
                    (value, number, region, each.class_name, self.image[0], each.distance, verdict)
                    for value, region in each.regions.items()
                ]
        return {name: [row[column] for row in rows] for column, name in enumerate(names)}

    def _draw(self, labels: Paint, target: _Object, mark: Mark) -> None:
        values = np.zeros(mark.crop.shape, labels.dtype)
        for value, region in target.regions.items():
            values[mark.crop == region] = value
        stamp(labels, self.window, values, mark.box)
        target.mark = mark

    def _note_what_shows(self, labels: Paint) -> None:
        boxes = _boxes(labels)
        for each in self._objects:
            shown = self._read(labels, boxes, each.regions)
            each.seen = shown and shown.key

    def _read(self, labels: Paint, boxes: Boxes, regions: Mapping[int, int]) -> Mark | None:
        found = [box for value in regions if value <= len(boxes) and (box := boxes[value - 1])]
        if not found:
            return None
        starts = [min(box[axis].start for box in found) for axis in range(self._axes)]
        stops = [max(box[axis].stop for box in found) for axis in range(self._axes)]
        shown = labels[tuple(map(slice, starts, stops))]
        crop = np.zeros(shown.shape, np.int32)
        for value, region in regions.items():
            crop[shown == value] = region
        place = tuple(np.add(starts + stops, 2 * self.window[: self._axes]).tolist())
        return Mark(*self.image, place, crop, digest=self._digest, is_drawn=True)


def _boxes(labels: Paint) -> Boxes:
    from scipy.ndimage import find_objects

    boxes: Boxes = find_objects(labels)
    return boxes
