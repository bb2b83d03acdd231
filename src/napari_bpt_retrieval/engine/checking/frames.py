"""Drawing the next frame: at random, with a known chance that is higher where objects are."""

import threading
from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

import numpy as np

from napari_bpt_retrieval.engine.arrays import Doubles
from napari_bpt_retrieval.engine.images import Shape, Window, size_of
from napari_bpt_retrieval.engine.mask import intersection
from napari_bpt_retrieval.engine.search import Check, Frame, ImageKey
from napari_bpt_retrieval.engine.search.checks import Checks, Draw
from napari_bpt_retrieval.engine.search.fitted_search import Search
from napari_bpt_retrieval.engine.search.retrieval.retriever import Bounds

_MOST_OBJECTS = 13  # that a frame is expected to hold; halving one with more leaves about ten
# The search may be blind to a crowd. So a frame also holds no more than this many objects at the
# checked frames' mean density. An imagined frame, packed with examples, is in that mean, and counts
# for less with each real one.
_MOST_IN_A_CROWD = 30
_LONGEST_SIDE = 2048  # in working pixels, so that a frame can be looked at
_SHORTEST_SIDE = 3  # in widths of an example
_LEAST_PROBABILITY = 0.05  # of a candidate that is counted towards the objects to expect
_EVEN_SHARE = 0.45  # of the chances, which is spread by area, for what the search does not see
_PRIOR_OBJECTS = 3  # against which the checks show how far the search is off
_MOST_IMAGES = 100  # from a larger collection, each frame is drawn from a sample of its images


class _PossibleFrame(NamedTuple):
    image: ImageKey
    box: Window
    expected: float  # objects


class _Outlook(NamedTuple):
    """What to expect of the places that are not checked yet."""

    density: float  # of objects that the search does not see
    gain: float  # true objects for each expected one
    largest_area: float  # of a frame


class Sampler:
    """Draws the frames of one search, by what it has learned from its examples and marks alone.

    So it stays the same as frames are checked, and can keep what it has found in each image.
    """

    def __init__(self, search: Search) -> None:
        self._search = search
        self._candidates: dict[ImageKey, Doubles] = {}  # row, column and probability

    def draw(
        self,
        checks: Sequence[Check],
        within: frozenset[ImageKey] | None,
        stop: threading.Event | None,
    ) -> Frame | None:
        """Return the frame that follows some checks of this collection; None if all is checked."""
        shapes, checked = list_planes(self._search, within), Checks(checks)
        population = count_pixels(shapes)
        taken = {each.frame.draw.number for each in checks if each.frame.draw}
        number = min(set(range(len(taken) + 1)) - taken)
        random = np.random.default_rng(number)
        unfinished = [key for key in shapes if checked.share_of(key, shapes[key]) < 1]
        while unfinished:
            places = np.sort(random.permutation(len(unfinished))[:_MOST_IMAGES]).tolist()
            images = [unfinished[place] for place in places]
            if current := [image for image in images if self._is_current(image)]:
                break
            unfinished = sorted(set(unfinished) - set(images))
        else:
            return None

        seen = [each for each in checked.all if each.frame.image in shapes][:_MOST_IMAGES]
        self._find([*current, *(each.frame.image for each in seen)], stop)
        likely = 1 + sum(self._candidates[image][:, 2].sum() for image in current)
        area = count_pixels({image: shapes[image] for image in current})
        density = likely * _EVEN_SHARE / (1 - _EVEN_SHARE) / area
        foreseen = sum(self._expect_count(each.frame.image, each.box, density) for each in seen)
        n_checked = sum(len(each.marks) for each in seen)
        gain = (_PRIOR_OBJECTS + n_checked) / (_PRIOR_OBJECTS + foreseen)
        densities = [len(each.marks) / np.prod(size_of(each.box)) for each in seen]
        crowding = np.mean([1 / self._example_area / (len(seen) + 1), *densities])
        outlook = _Outlook(density, gain, float(_MOST_IN_A_CROWD / crowding))
        cells = [
            cell
            for image in current
            for cell in self._divide(image, (0, 0, *shapes[image]), checked.of(image), outlook)
        ]
        chances = np.array([cell.expected for cell in cells])
        chances /= chances.sum()
        place = int(random.choice(len(cells), p=chances))
        (path, plane), box, _ = cells[place]
        share = len(images) / len(unfinished)
        chance, usual = float(share * chances[place]), float(share * chances @ chances)
        draw = Draw(number, chance, population, usual)
        return Frame(Path(path), plane, box, draw, self._search.catalogue.digest_of((path, plane)))

    def _is_current(self, image: ImageKey) -> bool:
        catalogue = self._search.catalogue
        return catalogue.index.is_current(catalogue.tiles_of(*image)[0].record)

    def _find(self, images: Sequence[ImageKey], stop: threading.Event | None) -> None:
        search, new = self._search, frozenset(images) - self._candidates.keys()
        by_tile = defaultdict(list)
        for fitted in search.classes.values() if new else ():
            curve = (scorer := fitted.from_marks.scorer).calibration
            cutoff = curve._replace(counted_from=_LEAST_PROBABILITY).cutoff
            bounds = Bounds(cutoff, None, None, new, {}, search.method.overlap.exclusive)
            ranked = search.method.retriever.rank(search.catalogue, scorer, bounds, None, stop)
            for cost, tile, target in ranked:
                by_tile[tile].append((target.nodes[target.reference], curve.probability(cost)))
        rows = {image: [np.zeros((0, 3))] for image in new}
        for tile, own in by_tile.items():
            nodes, probabilities = zip(*own, strict=True)
            centres = tile.grid.full_size(tile.table.geometry[list(nodes), :2])
            rows[tile.image].append(np.column_stack([centres, probabilities]))
        self._candidates |= {image: np.vstack(own) for image, own in rows.items()}

    def _expect_count(self, image: ImageKey, box: Window, density: float) -> float:
        rows = self._candidates[image]
        inside = ((rows[:, :2] >= box[:2]) & (rows[:, :2] < box[2:])).all(axis=1)
        return float(rows[:, 2] @ inside + density * np.prod(size_of(box)))

    def _divide(
        self, image: ImageKey, box: Window, checks: Sequence[Check], outlook: _Outlook
    ) -> Iterator[_PossibleFrame]:
        """Halve a box until each part is free of checks, and small enough."""
        taken = [shared for each in checks if (shared := intersection(box, each.box))]
        if box in taken:
            return
        expected = outlook.gain * self._expect_count(image, box, outlook.density)
        sides = size_of(box)
        axis = int(sides[1] > sides[0])
        is_small = expected <= _MOST_OBJECTS and sides[0] * sides[1] <= outlook.largest_area
        is_small |= sides[axis] < 2 * _SHORTEST_SIDE * np.sqrt(self._example_area)
        if is_small and not taken and sides[axis] <= self._longest_side:
            yield _PossibleFrame(image, box, expected)
            return
        cut = (box[axis] + box[axis + 2]) // 2
        for own in taken:  # it was not drawn by halving, so its own edges must part it off
            if own[axis] < cut < own[axis + 2]:
                edge = next(n for n in range(4) if own[n] != box[n])
                axis, cut = edge % 2, own[edge]
                break
        for end in (axis + 2, axis):
            top, left, bottom, right = (cut if n == end else box[n] for n in range(4))
            yield from self._divide(image, (top, left, bottom, right), checks, outlook)

    @cached_property
    def _example_area(self) -> int:
        queries = (each.model.query for each in self._search.classes.values())
        return min(sum(piece.paint.area for piece in query.first_pieces) for query in queries)

    @cached_property
    def _longest_side(self) -> float:
        view = next(iter(self._search.classes.values())).model.query.first_pieces[0].view
        return _LONGEST_SIDE * float(view.grid.step.mean())


def list_planes(search: Search, within: frozenset[ImageKey] | None) -> dict[ImageKey, Shape]:
    """Return the shape of each plane that is searched."""
    index, wanted = search.catalogue.index, search.images(within)
    shapes = search.catalogue.plane_shapes
    if wanted is None:
        return shapes
    planes = (key for image in sorted(wanted) for key in index.stacks.planes(image))
    return {key: shapes[key] for key in planes if key in shapes}


def count_pixels(shapes: dict[ImageKey, Shape]) -> int:
    return sum(rows * columns for rows, columns in shapes.values())
