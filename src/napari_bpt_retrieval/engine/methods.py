"""The methods: each is a recipe of settings for the one pipeline."""

from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from napari_bpt_retrieval.engine.descriptors import Arrays, Descriptor, describe_structure
from napari_bpt_retrieval.engine.descriptors.colour import Colour
from napari_bpt_retrieval.engine.descriptors.contour import Contour
from napari_bpt_retrieval.engine.descriptors.dinov2 import DEFAULT_MODEL
from napari_bpt_retrieval.engine.descriptors.distinctness import Distinctness
from napari_bpt_retrieval.engine.descriptors.leaf_colour import LeafColour
from napari_bpt_retrieval.engine.descriptors.learned import Learned
from napari_bpt_retrieval.engine.descriptors.orientation import Orientation
from napari_bpt_retrieval.engine.descriptors.position import Position
from napari_bpt_retrieval.engine.descriptors.shape import Shape
from napari_bpt_retrieval.engine.descriptors.size import LogSize, PrincipalSize
from napari_bpt_retrieval.engine.descriptors.structure import describe_leaf_map, describe_looks
from napari_bpt_retrieval.engine.descriptors.surroundings import Surroundings
from napari_bpt_retrieval.engine.descriptors.texture import Texture
from napari_bpt_retrieval.engine.descriptors.wholeness import Wholeness
from napari_bpt_retrieval.engine.errors import SettingsError
from napari_bpt_retrieval.engine.images import Picture, Space, Window, to_display
from napari_bpt_retrieval.engine.tree import WARD, Criterion, Pixels, Scene, TreeRecipe, grow_scene

METHOD_NAMES = ("default", "learned", "classic")


@dataclass(frozen=True)
class Method:
    """How images become trees and descriptors, and how those are searched."""

    name: str
    colour_model: str
    tree: TreeRecipe
    descriptors: tuple[Descriptor[Any], ...]
    missing_cost: float  # ξ
    structure_weight: float  # ω_struct
    reads_paint: bool = True  # whether rough paint is read as the object that it marks
    median_scales: bool = True  # the query's median distance, or 6σ between nodes (6.5.4)
    extent_units: bool = True  # position errors in the query's extent, or in the image's sides
    disjoint_hits: bool = True  # or only no repeats, as in 6.6.7
    refines_masks: bool = True
    learns_from_rejections: bool = True  # and moves the query; else Eq. 6.13 alone

    def prepare(self) -> None:
        """Load any model now, so that a missing one stops a build before it starts."""
        for descriptor in self.descriptors:
            descriptor.prepare()

    def describe(
        self,
        picture: Picture,
        space: Space,
        smallest: float,
        objects: NDArray[np.int32] | None = None,
        *,
        window: Window | None = None,
        image_shape: tuple[int, int] | None = None,
    ) -> Arrays:
        """Return the arrays to store for a picture at working resolution.

        `smallest` is in working pixels, and `objects` is a segmentation of the picture. The
        picture shows `window` of an image of `image_shape`; by default, all of it at full size.
        """
        image_shape = image_shape or picture.shape
        pixels = pixels_of(picture, space, window or (0, 0, *image_shape), image_shape)
        scene = grow_scene(pixels, self.tree, smallest, objects)
        return self.describe_scene(scene) | describe_leaf_map(scene)

    def describe_scene(self, scene: Scene) -> Arrays:
        arrays = describe_structure(scene) | (describe_looks(scene) if self.refines_masks else {})
        for descriptor in self.descriptors:
            arrays |= descriptor.describe(scene)
        return arrays


def pixels_of(
    picture: Picture, space: Space, window: Window, image_shape: tuple[int, int]
) -> Pixels:
    """Put a picture of part of an image into a collection's feature space."""
    rgb = partial(to_display, picture, space)
    return Pixels(space.features(picture), space.signed, picture.valid, window, image_shape, rgb)


CLASSIC = Method(
    "classic",
    colour_model="yuv",
    tree=TreeRecipe(100, 0, WARD, WARD, textured=False),
    descriptors=(LeafColour(1), Contour(1), PrincipalSize(1), Position(1), Orientation(0)),
    missing_cost=0.8,
    structure_weight=0.5,
    reads_paint=False,
    median_scales=False,
    extent_units=False,
    disjoint_hits=False,
    refines_masks=False,
    learns_from_rejections=False,
)

_LOOKS = Colour(1.5), Texture(4), Surroundings(2), Shape(1.8), LogSize(2.5), Wholeness(2.5)
DEFAULT = Method(
    "default",
    colour_model="lab",
    tree=TreeRecipe(250, 1 / 3, Criterion(2, 1, 0, 1), Criterion(1, 0.9, 0.75, 0.5), textured=True),
    descriptors=(*_LOOKS, Distinctness(4, _LOOKS), Position(0), Orientation(0)),
    missing_cost=0.68,
    structure_weight=0.25,
)


def get_method(name: str, model: str | None = None) -> Method:
    """Return the method called `name`. `model` names the learned method's weights."""
    if name == "learned":
        descriptors = (*DEFAULT.descriptors, Learned(38, model or DEFAULT_MODEL))
        return replace(DEFAULT, name=name, descriptors=descriptors, missing_cost=0.72)
    if name not in METHOD_NAMES:
        raise SettingsError(f"There is no method {name!r}. Choose from {', '.join(METHOD_NAMES)}.")
    return CLASSIC if name == "classic" else DEFAULT


DESCRIPTOR_NAMES = frozenset(
    descriptor.name for name in METHOD_NAMES for descriptor in get_method(name).descriptors
)
