"""Recipes: how a picture becomes a tree and stored arrays, for the index and the query alike."""

import hashlib
import sys
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from napari_bpt_retrieval.engine import tree
from napari_bpt_retrieval.engine.arrays import Arrays, Ints
from napari_bpt_retrieval.engine.descriptors import Descriptor, patch_codes, structure
from napari_bpt_retrieval.engine.descriptors.colour import Colour
from napari_bpt_retrieval.engine.descriptors.contour import Contour
from napari_bpt_retrieval.engine.descriptors.distinctness import Distinctness
from napari_bpt_retrieval.engine.descriptors.leaf_colour import LeafColour
from napari_bpt_retrieval.engine.descriptors.learned import Learned
from napari_bpt_retrieval.engine.descriptors.orientation import Orientation
from napari_bpt_retrieval.engine.descriptors.position import Position
from napari_bpt_retrieval.engine.descriptors.shape import Shape
from napari_bpt_retrieval.engine.descriptors.size import LogSize, PrincipalSize
from napari_bpt_retrieval.engine.descriptors.surroundings import Surroundings
from napari_bpt_retrieval.engine.descriptors.texture import Texture
from napari_bpt_retrieval.engine.descriptors.wholeness import Wholeness
from napari_bpt_retrieval.engine.errors import SettingsError
from napari_bpt_retrieval.engine.images import WORKING_SMALLEST, Picture, Space, Window, to_display
from napari_bpt_retrieval.engine.images.tiles import overlaps_below
from napari_bpt_retrieval.engine.models import Dinov2
from napari_bpt_retrieval.engine.scanner.table import RegionTable
from napari_bpt_retrieval.engine.tree import WARD, Criterion, Pixels, Scene, TreeRecipe, grow_scene

METHOD_NAMES = ("default", "learned", "classic")

REVISION = 1
"""Raise this when stored arrays change in a way that no named constant shows."""

_ARRAYS = "arrays"  # the key of the digest of all but the models' weights


class Place(NamedTuple):
    """Which part of an image a picture shows, and at what detail."""

    window: Window
    image_shape: tuple[int, int]
    smallest: float  # the smallest object to find, in full-size pixels
    level: int = 0  # of its tile
    pixel_size: tuple[float, float] | None = None  # in µm


@dataclass(frozen=True)
class Recipe:
    """The part of a method that decides what an index stores."""

    name: str
    colour_model: str
    tree: TreeRecipe
    descriptors: tuple[Descriptor[Any], ...]
    network: Dinov2 | None = None

    def load_networks(self) -> None:
        """Load any model now, so that a missing one stops a build before it starts."""
        if self.network:
            self.network.load()

    def analyse(
        self,
        picture: Picture,
        space: Space,
        place: Place,
        objects: Ints | None = None,
        stored: RegionTable | None = None,
    ) -> Scene:
        """Grow the tree of a picture at working resolution.

        `objects` is a segmentation of it. `stored` holds the same picture as an index has it,
        which spares the network.
        """
        pixels = Pixels(
            space.features(picture),
            space.signed,
            picture.valid,
            place.window,
            place.image_shape,
            overlaps_below=overlaps_below(place.image_shape, place.smallest, place.level),
            pixel_scale=space.pixel_scale(place.pixel_size),
        )
        if self.network and stored:
            codes = patch_codes.codes_of(stored, 0)
            rows, columns = _patch_grid(picture.shape, 2 * codes.shape[1])
            pixels = replace(pixels, patch_codes=codes[: rows * columns].reshape(rows, columns, -1))
        elif self.network:
            grid = _patch_grid(picture.shape, self.network.load().config.hidden_size)
            features = self.network.patch_features(
                np.divide(to_display(picture, space), 255, dtype=np.float32), grid
            )
            pixels = replace(pixels, patch_codes=patch_codes.encode(features))
        return grow_scene(pixels, self.tree, min(place.smallest, WORKING_SMALLEST), objects)

    def describe(self, scene: Scene) -> Arrays:
        """Return the arrays to store for a scene."""
        arrays = structure.describe_structure(scene) | structure.describe_leaf_map(scene)
        if self.tree.textured:
            arrays |= structure.describe_looks(scene)
        for descriptor in self.descriptors:
            arrays |= descriptor.describe(scene)
        return arrays

    def digests(self, *, weights: bool = True) -> dict[str, str]:
        """Return a digest of all that decides its arrays, and one of each model's weights."""
        modules = {structure, patch_codes, tree.growing, tree.merging, tree.scene}
        parts: list[Any] = [REVISION, self.colour_model, self.tree]
        for each in self.descriptors:
            parts.append((type(each).__name__, each.name, getattr(each, "step", None)))
            if type(each).__module__.startswith(__package__):
                modules.add(sys.modules[type(each).__module__])
        parts += sorted(constant for module in modules for constant in _constants(module))
        digests = {_ARRAYS: hashlib.sha256(repr(parts).encode()).hexdigest()[:32]}
        if self.network and weights:
            digests[self.network.family] = self.network.digest()
        return digests


def _patch_grid(shape: tuple[int, ...], n_features: int) -> tuple[int, int]:
    side = max((shape[0] * shape[1] / (768 * 384 // n_features)) ** 0.5, 6)
    return max(int(shape[0] / side), 1), max(int(shape[1] / side), 1)


def _constants(module: Any) -> list[str]:
    """Return a module's named numbers, as text."""
    return [
        f"{name} {np.asarray(value).tolist()}"
        for name, value in vars(module).items()
        if name.isupper() and isinstance(value, int | float | tuple | np.ndarray)
    ]


def mismatch(stored: Mapping[str, str], present: Mapping[str, str]) -> str | None:
    """Say how an index's digests differ from those of the recipe in use, if they do."""
    if not stored:
        return "an earlier release made it"
    for name, digest in present.items():
        if stored.get(name) != digest:
            changed = "the method's recipe has" if name == _ARRAYS else f"{name}'s weights have"
            return f"{changed} changed since it was made"
    return None


CLASSIC = Recipe(
    "classic",
    colour_model="yuv",
    tree=TreeRecipe(
        fewest_leaves=100, leaves_per_object=0, leaf_criterion=WARD, criterion=WARD, textured=False
    ),
    descriptors=(LeafColour(1), Contour(1), PrincipalSize(1), Position(1), Orientation(0)),
)

_LOOKS = Colour(1.5), Texture(4), Surroundings(2), Shape(1.8), LogSize(2.5), Wholeness(2.5)
DEFAULT = Recipe(
    "default",
    colour_model="lab",
    tree=TreeRecipe(
        fewest_leaves=250,
        leaves_per_object=1 / 3,
        leaf_criterion=Criterion(difference=2, size=1, contrast=0, exposure=1),
        criterion=Criterion(difference=1, size=0.9, contrast=0.75, exposure=0.5),
        textured=True,
    ),
    descriptors=(*_LOOKS, Distinctness(4, _LOOKS), Position(0), Orientation(0)),
)
LEARNED = replace(DEFAULT, name="learned", descriptors=(*DEFAULT.descriptors, Learned(38)))

DESCRIPTOR_NAMES = frozenset(
    descriptor.name for recipe in (CLASSIC, DEFAULT, LEARNED) for descriptor in recipe.descriptors
)


def builtin_recipe(name: str, model: str | None = None) -> Recipe:
    """Return the recipe of the method called `name`. `model` names the learned method's weights."""
    if name not in METHOD_NAMES:
        raise SettingsError(f"There is no method {name!r}. Choose from {', '.join(METHOD_NAMES)}.")
    if name == "learned":
        return replace(LEARNED, network=Dinov2(model or Dinov2.default_name))
    return CLASSIC if name == "classic" else DEFAULT
