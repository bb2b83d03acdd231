"""Which of the outlines under a click the user means.

An outline's score is a weighted sum of the cues named here. benchmarks/fit_mending.py fits the
weights to objects that searches of public sets have missed or merged.
"""

import json
from collections.abc import Mapping, Sequence
from functools import cache
from importlib.resources import files
from typing import NamedTuple

import numpy as np

from napari_bpt_retrieval.engine.arrays import Doubles
from napari_bpt_retrieval.engine.images import slices_of
from napari_bpt_retrieval.engine.mask import Mask, intersection
from napari_bpt_retrieval.engine.mending.outlines import Outline
from napari_bpt_retrieval.engine.search.outlining import shapes
from napari_bpt_retrieval.engine.search.outlining.shapes import Point
from napari_bpt_retrieval.engine.tree import Scene

Cues = Mapping[str, Doubles]
WEIGHTS_FILE = "weights.json"

_SOURCES = (
    "node",
    "edge contour",
    "step contour",
    "level",
    "waist cut",
    "edge cut",
    "SAM",
    "SAM, widened",
    "SAM, fenced",
)


class Usual(NamedTuple):
    """What the objects of a class are like, in working pixels."""

    width: float  # the root of the area
    elongation: float

    @classmethod
    def of(cls, masks: Sequence[Mask], step: float = 1.0) -> "Usual":
        width = np.sqrt(np.median(np.array([mask.area for mask in masks], float))) / step
        return cls(max(float(width), 3), float(np.median([_elongation(mask) for mask in masks])))


def scores(cues: Cues, task: str) -> Doubles:
    """Weigh cues as they were fitted for a task: "add", "box" or "split", each also "with SAM"."""
    return np.asarray(
        sum(weight * cues[name] for name, weight in _weights()[task].items()), np.float64
    )


def object_cues(scene: Scene, outlines: Sequence[Outline], point: Point, usual: Usual) -> Cues:
    """Return what speaks for each outline's being the object under a point."""
    masks = [each.mask for each in outlines]
    edge, weakest, contrast, outline, border = np.array(
        [_along_outline(scene, each) for each in masks]
    ).T
    area = np.array([mask.area for mask in masks], float)
    growth = np.log(area / usual.width**2)
    centres = np.array([np.argwhere(mask.labels).mean(axis=0) + mask.corner for mask in masks])
    elongation = np.array([_elongation(mask) for mask in masks])
    ious = shapes.ious(masks, masks)
    sources = np.array([each.source for each in outlines])
    from_sam = np.char.startswith(sources, "SAM")
    others = sources[:, None] != sources
    return {
        "larger than usual": np.maximum(growth, 0),
        "smaller than usual": np.maximum(-growth, 0),
        "unusual size, squared": growth**2,
        "unusual elongation": abs(elongation - usual.elongation),
        "off centre": np.hypot(*(centres - point).T) / np.sqrt(area) / np.exp(elongation),
        "ragged": np.log(outline / np.sqrt(area)) - elongation / 2,
        "edge strength": np.log(edge + 0.05),
        "weakest edge": np.log(weakest + 0.05),
        "unlike surroundings": np.log(contrast + 0.05),
        "on the border": border,
        "agreement": (ious**2 * others).sum(axis=1) / np.maximum(others.sum(axis=1), 1),
        "best agreement": (ious * others).max(axis=1),
        "agreement with SAM": (ious**2 * from_sam).sum(axis=1) / max(from_sam.sum(), 1),
        "quality": np.array([each.quality for each in outlines]),
        **{source: (sources == source).astype(float) for source in _SOURCES},
    }


def box_cues(scene: Scene, outlines: Sequence[Outline], oval: Mask, usual: Usual) -> Cues:
    """Return what speaks for each outline's being the object in the box that an `oval` fills."""
    masks, (row, column) = [each.mask for each in outlines], np.rint(oval.centroid).tolist()
    sides = np.tile(np.subtract(oval.box[2:], oval.box[:2]), 2)
    gaps = abs(np.array([mask.box for mask in masks]) - oval.box) / sides
    return {
        **object_cues(scene, outlines, (row, column), usual),
        "off the box's sides": gaps.mean(axis=1),
        "furthest off a side": gaps.max(axis=1),
        "like the ellipse": shapes.ious(masks, [oval])[:, 0],
        "ellipse": np.array([each.source == "ellipse" for each in outlines], float),
    }


def pair_cues(
    firsts: Sequence[Mask], seconds: Sequence[Mask], own: tuple[Cues, Cues], whole: Mask
) -> Cues:
    """Return, as (firsts, seconds), what speaks for two outlines' being the parts of `whole`."""
    one, other = (
        np.array([(m.area, m.overlap(whole)) for m in side], float).T for side in (firsts, seconds)
    )
    shared, (areas, held) = shapes.overlaps(firsts, seconds), one[:, :, None] + other[:, None]
    return {
        **{name: own[0][name][:, None] + own[1][name] for name in own[0]},
        "overlap": shared / np.minimum.outer(one[0], other[0]),
        "covers the hit": np.minimum((held - shared) / whole.area, 1),
        "outside the hit": 1 - held / areas,
        "uneven": abs(np.log(np.divide.outer(one[0], other[0]))),
    }


def cut_cost(scene: Scene, piece: Mask, against: Mask) -> float:
    """Return how much of a piece's outline against a mask follows no edge, for its size."""
    from scipy import ndimage

    near = shapes.around(piece.box, pad=1)
    box = intersection(near, (0, 0, *scene.pixels.edges.shape)) or near
    inside = piece.within(box) > 0
    beyond = ndimage.binary_dilation(inside) & ~inside & (against.within(box) > 0)
    return float(
        (np.exp(-scene.pixels.edges[slices_of(box)][beyond]).sum() + 1) / np.sqrt(piece.area)
    )


@cache
def _weights() -> Mapping[str, Mapping[str, float]]:
    return dict(json.loads((files(__package__) / WEIGHTS_FILE).read_text(encoding="utf-8")))


def _elongation(mask: Mask) -> float:
    """Return the log of the ratio of a mask's axes, halved."""
    pixels = np.argwhere(mask.labels)
    centred = pixels - pixels.mean(axis=0)
    short, long = np.linalg.eigvalsh(centred.T @ centred / len(pixels)) + 1 / 12
    return float(np.log(long / short) / 4)


def _along_outline(scene: Scene, mask: Mask) -> tuple[float, float, float, float, float]:
    """Return the mean and a low edge strength, the contrast, the length, and the border's share."""
    from scipy import ndimage

    pixels = scene.pixels
    near = shapes.around(mask.box, pad=3)
    box = intersection(near, (0, 0, *pixels.channels.shape[1:])) or near
    part, inside = np.s_[box[0] : box[2], box[1] : box[3]], mask.within(box) > 0
    rim = inside & ~ndimage.binary_erosion(inside, border_value=1)
    ring = ndimage.binary_dilation(inside, iterations=3) & ~inside
    on_border = inside[[0, -1]].sum() + inside[:, [0, -1]].sum()
    if not (rim.any() and ring.any()):
        return 0, 0, 0, max(on_border, 1), 1
    edges, colours = pixels.edges[part][rim], pixels.balanced[:, part[0], part[1]]
    within, around = colours[:, inside], colours[:, ring]
    spread = np.sqrt(within.var(axis=1).sum() + around.var(axis=1).sum()) + 1e-3
    contrast = np.linalg.norm(within.mean(axis=1) - around.mean(axis=1)) / spread
    length = len(edges) + on_border
    return (
        edges.mean(),
        np.partition(edges, len(edges) // 5)[len(edges) // 5],
        contrast,
        length,
        on_border / length,
    )
