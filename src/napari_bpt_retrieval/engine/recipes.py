"""Recipes: how a picture becomes a tree and stored arrays, for the index and the query alike."""

import hashlib
from collections.abc import Mapping
from dataclasses import astuple, dataclass, replace
from typing import Any, NamedTuple

from napari_bpt_retrieval.engine.arrays import Arrays, Ints
from napari_bpt_retrieval.engine.constants import constants_read
from napari_bpt_retrieval.engine.descriptors import Descriptor, structure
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
from napari_bpt_retrieval.engine.fitted import FITTED
from napari_bpt_retrieval.engine.images import WORKING_SMALLEST, Picture, Space, Window
from napari_bpt_retrieval.engine.images.display import network_view
from napari_bpt_retrieval.engine.images.geometry import overlaps_below
from napari_bpt_retrieval.engine.models import Dinov2, Network, Sam
from napari_bpt_retrieval.engine.networks import Networks
from napari_bpt_retrieval.engine.scanner.table import in_strips
from napari_bpt_retrieval.engine.tree import WARD, Criterion, Forest, Pixels, TreeRecipe, grow_scene

METHOD_NAMES = ("default", "learned", "classic")
"""The built-in methods."""

REVISION = 1
"""Raise this when stored arrays change in a way that no constant's value shows."""

_ARRAYS = "arrays"  # the key of the digest of all but the models' weights


class Place(NamedTuple):
    """Which part of an image a picture shows, and at what detail."""

    window: Window
    image_shape: tuple[int, int]
    smallest: float  # the smallest object to find, in full-size pixels
    level: int = 0  # of its tile
    pixel_size: tuple[float, float] | None = None  # in µm


def read_pixels(picture: Picture, space: Space, place: Place) -> Pixels:
    """Return the feature channels of a picture at working resolution."""
    return Pixels(
        space.features(picture),
        space.signed,
        picture.valid,
        place.window,
        place.image_shape,
        overlaps_below=overlaps_below(place.image_shape, place.smallest, place.level),
        pixel_scale=space.pixel_scale(place.pixel_size),
        n_empty=len(space.empty),
    )


@dataclass(frozen=True)
class Recipe:
    """The part of a method that decides what an index stores."""

    name: str
    colour_model: str
    tree: TreeRecipe
    descriptors: tuple[Descriptor[Any], ...]
    networks: Networks | None = None

    @property
    def mask_network(self) -> Sam | None:
        return self.networks.masks if self.networks else None

    def load_networks(self) -> None:
        """Load any models now, so that a missing one stops a build before it starts."""
        for network in self.each_network():
            network.load()

    def analyse(
        self, picture: Picture, space: Space, place: Place, objects: Ints | None = None
    ) -> Forest:
        """Grow the trees of a picture at working resolution. `objects` is a segmentation of it."""
        pixels = read_pixels(picture, space, place)
        scene = grow_scene(pixels, self.tree, min(place.smallest, WORKING_SMALLEST), objects)
        if self.networks:
            return self.networks.forest(scene, network_view(picture, space))
        return Forest(scene)

    def describe(self, forest: Forest) -> Arrays:
        """Return the arrays to store for a forest."""
        shared = structure.describe_structure(forest)
        arrays = shared | (structure.describe_looks(forest.scene) if self.tree.textured else {})
        for descriptor in self.descriptors:
            arrays |= descriptor.describe(forest, shared)
        return in_strips(arrays)

    def digests(self, *, weights: bool = True) -> dict[str, str]:
        """Return a digest of all that decides its arrays, and one of each model's weights."""
        describers = [
            each for each in self.descriptors if type(each).describe != Descriptor.describe
        ]
        # The classes whose objects are handed to `analyse`, or held by the recipe.
        given: list[type] = [Recipe, Space, Picture, TreeRecipe, Criterion]
        given += [*map(type, describers), *([Networks, Sam, Dinov2] if self.networks else [])]
        constants = constants_read(("analyse", "describe"), tuple(given))
        signatures = [each.signature() for each in describers]
        parts = [REVISION, self.colour_model, astuple(self.tree), signatures, constants]
        digests = {_ARRAYS: hashlib.sha256(repr(parts).encode()).hexdigest()[:32]}
        for network in self.each_network() if weights else ():
            digests[network.family] = network.digest()
        return digests

    def each_network(self) -> list[Network]:
        return [self.networks.features, self.networks.masks] if self.networks else []


def from_format_2(digests: Mapping[str, str]) -> dict[str, str]:
    """Return the digests of a file of format 2, as format 3 has them for the very same arrays."""
    same_arrays = {
        "aede9d3714c19ecca8daade8d3f0747d": "c6190c0a060ed09fc0aac2b4c920fe7d",  # default
        "c68cef57571b6afa47e71fc1adfadc0e": "58f4e0166c171b4a3400609327497e29",  # learned
        "b8720668e0693c183f96d6a1b101077e": "cfb2d1a08f158b30b46c84f5d1c8b2c6",  # classic
    }
    return {name: same_arrays.get(digest, digest) for name, digest in digests.items()}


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


def fitted_descriptors(numbers: Mapping[str, Any]) -> tuple[Descriptor[Any], ...]:
    """Return the descriptors of `default` or of `learned`, given that method's fitted numbers."""
    weights = numbers["weights"]
    looks = tuple(
        kind(weights[kind.name]) for kind in (Colour, Texture, Surroundings, Shape, LogSize)
    )
    cue_weights = tuple(numbers["cues"].values())
    descriptors = (
        *looks,
        Wholeness(weights[Wholeness.name], cue_weights, numbers["cue offset"]),
        Distinctness(weights[Distinctness.name], looks),
        Position(0),
        Orientation(0),
    )
    if Learned.name in weights:
        return *descriptors, Learned(weights[Learned.name], numbers["contrast share"])
    return descriptors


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
    descriptors=fitted_descriptors(FITTED["default"]),
)
LEARNED = replace(DEFAULT, name="learned", descriptors=fitted_descriptors(FITTED["learned"]))

DESCRIPTOR_NAMES = frozenset(
    descriptor.name for recipe in (CLASSIC, DEFAULT, LEARNED) for descriptor in recipe.descriptors
)


def builtin_recipe(name: str, model: str | None = None, mask_model: str | None = None) -> Recipe:
    """Return the recipe of the method called `name`. The others name the learned one's weights."""
    if name not in METHOD_NAMES:
        raise SettingsError(f"There is no method {name!r}. Choose from {', '.join(METHOD_NAMES)}.")
    if name == "learned":
        both = Networks(Sam(mask_model or Sam.default_name), Dinov2(model or Dinov2.default_name))
        return replace(LEARNED, networks=both)
    return CLASSIC if name == "classic" else DEFAULT
