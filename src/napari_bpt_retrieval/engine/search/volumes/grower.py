"""From a flat mask, in one or several labels, to a volume in full-size pixels."""

import zlib
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache, partial
from typing import NamedTuple
from weakref import WeakKeyDictionary

import numpy as np

from napari_bpt_retrieval.engine.arrays import Doubles, Floats
from napari_bpt_retrieval.engine.cache import Cache
from napari_bpt_retrieval.engine.images import Source, Space
from napari_bpt_retrieval.engine.index import Index
from napari_bpt_retrieval.engine.index.stacks import USUAL_SPACING, Stack
from napari_bpt_retrieval.engine.mask import Box, Mask
from napari_bpt_retrieval.engine.search.catalogue import Catalogue
from napari_bpt_retrieval.engine.search.query.pieces import connected_pieces
from napari_bpt_retrieval.engine.search.scoring.volume_terms import Measures
from napari_bpt_retrieval.engine.search.settings import SearchSettings
from napari_bpt_retrieval.engine.search.volumes.blocks import Blocks
from napari_bpt_retrieval.engine.search.volumes.growing import grow
from napari_bpt_retrieval.engine.search.volumes.measuring import measure, measure_mask
from napari_bpt_retrieval.engine.search.volumes.rims import Rim, score_rims, with_rim
from napari_bpt_retrieval.engine.search.volumes.segmented import read_segmented_objects
from napari_bpt_retrieval.engine.search.volumes.voxels import Lattice, Voxels

_OPEN_STACKS = 16
_MINOR_PIECE = 1 / 5  # of its label's largest piece: a smaller one is not grown by itself


class Viewing(NamedTuple):
    """The settings that bear on how a stack is seen."""

    channel_weights: tuple[float, ...]  # by the collection's channels
    z_spacing: float | None

    @classmethod
    def of(cls, settings: SearchSettings, space: Space) -> "Viewing":
        weights = tuple(settings.channel_weights.get(name, 1.0) for name in space.names)
        return cls(weights, settings.z_spacing)


@dataclass(frozen=True, eq=False)
class VolumePart:
    """One region of a volume."""

    label: int
    lattice: Lattice
    cells: Mask

    def section(self, z: int) -> Mask:
        return self.lattice.enlarge(self.cells.section(z)).relabel(self.label)


@dataclass(frozen=True, eq=False)
class Volume:
    """A grown object. It is kept in cells, and drawn in pixels when that is asked for."""

    parts: Sequence[VolumePart]  # largest first, so that a nucleus is drawn over its cell
    measures: Measures  # of the largest

    def section(self, z: int) -> Mask:
        first, *others = (part.section(z) for part in self._parts_at(z) or self.parts[:1])
        return Mask.laid_over([first, *others]) if others else first

    def draw(self) -> Mask:
        (first, *others) = self.parts
        if not others and first.lattice.step == 1:
            return first.cells.relabel(first.label)
        return Mask.stacked({z: self.section(z) for z in range(self.box[0], self.box[3])})

    @property
    def nbytes(self) -> int:
        return sum(part.cells.labels.nbytes for part in self.parts)

    @cached_property
    def box(self) -> Box:
        """A box in pixels that holds it."""
        steps = [(1, part.lattice.step, part.lattice.step) * 2 for part in self.parts]
        boxes = np.multiply([part.cells.box for part in self.parts], steps)
        return *boxes[:, :3].min(axis=0).tolist(), *boxes[:, 3:].max(axis=0).tolist()

    def _parts_at(self, z: int) -> list[VolumePart]:
        return [part for part in self.parts if part.cells.box[0] <= z < part.cells.box[3]]


def wrap_volume(voxels: Voxels, whole: Mask) -> Volume:
    """Return an object that is outlined already."""
    lattice, labels = Lattice(voxels, 1), np.unique(whole.labels[whole.labels > 0]).tolist()
    cells = (Mask.around((whole.labels == label).view(np.uint8), whole.corner) for label in labels)
    parts = sorted(
        map(VolumePart, labels, [lattice] * len(labels), cells), key=lambda p: -p.cells.area
    )
    return Volume(parts, measure_mask(voxels, whole))


def grow_volume(
    voxels: Voxels,
    z: int,
    seed: Mask,
    rim: Rim,
    depth: float | None = None,
    *,
    holding_seed: bool = False,
) -> Volume:
    """Grow each region of a flat mask in the slice `z`. `depth` is the usual one, in slices."""
    pieces = list(_pieces(seed))
    parts = []
    for label, piece in pieces:
        core = grow(
            voxels,
            z,
            piece,
            depth if len(pieces) == 1 else None,
            holding_seed=holding_seed or len(pieces) > 1,
        )
        parts.append(VolumePart(label, core.lattice, with_rim(core, rim)))
    parts.sort(key=lambda part: -part.cells.area * part.lattice.step**2)
    return Volume(parts, measure(parts[0].lattice, parts[0].cells))


def _pieces(seed: Mask) -> list[tuple[int, Mask]]:
    found = []
    for label in np.unique(seed.labels[seed.labels > 0]).tolist():
        pieces, areas = connected_pieces(seed.labels == label)
        for number in 1 + np.flatnonzero(areas >= _MINOR_PIECE * areas.max()):
            found.append((label, Mask.around((pieces == number).view(np.uint8), seed.corner)))
    return found


class Grower:
    """Grows volumes for the searches of one index, and remembers them from round to round."""

    def __init__(self, index: Index, cache: Cache) -> None:
        self._index, self._cache = index, cache
        self._blocks = lru_cache(_OPEN_STACKS)(
            lambda stack: Blocks(index.open_source(stack.path), stack)
        )
        self._block = cache.memoize(self._read_block)
        self._volume = cache.memoize(self._grow)
        self.score_rims = cache.memoize(_score_rims)
        self.voxels = cache.memoize(self._indexed_voxels)
        self.segmented_objects = cache.memoize(
            partial(read_segmented_objects, index),
            lambda objects: sum(each.mask.labels.nbytes for own in objects for each in own),
        )

    def volume(
        self,
        voxels: Voxels,
        z: int,
        seed: Mask,
        rim: Rim,
        depth: float | None,
        *,
        holding_seed: bool,
    ) -> Volume:
        """Return the object that a flat match in an indexed stack is a section of."""
        return self._volume(voxels, z, _Seed.of(seed), rim, depth, holding_seed)

    def voxels_in(self, source: Source, stack: Stack, viewing: Viewing) -> Voxels:
        """Return a stack that need not be in the index, such as an example's."""
        block = self._cache.memoize(Blocks(source, stack))
        return Voxels(stack, block, *self._read_calibration(source, stack, viewing))

    def _indexed_voxels(self, stack: Stack, viewing: Viewing) -> Voxels:
        seen = self._read_calibration(self._index.open_source(stack.path), stack, viewing)
        return Voxels(stack, partial(self._block, stack), *seen)

    def _read_calibration(
        self, source: Source, stack: Stack, viewing: Viewing
    ) -> tuple[Floats, float, float]:
        space = self._index.space
        weights = space.weights_in(source.info(stack.plane_at(0)), viewing.channel_weights)
        side = np.sqrt(np.prod(stack.pixel_size)) if stack.pixel_size else space.usual_pixel_side
        if viewing.z_spacing:
            in_pixels = viewing.z_spacing / (side or 1)
        elif stack.z_spacing and stack.pixel_size:
            in_pixels = stack.z_spacing / (side or 1)
        else:  # an array without a pixel size gives its spacing in pixels
            in_pixels = (source.path is None and stack.z_spacing) or USUAL_SPACING
        return np.array(weights, np.float32), float(in_pixels), space.pixel_scale(stack.pixel_size)

    def _read_block(self, stack: Stack, z: int, step: int, row: int, column: int) -> Floats:
        return self._blocks(stack)(z, step, row, column)

    def _grow(
        self,
        voxels: Voxels,
        z: int,
        seed: "_Seed",
        rim: Rim,
        depth: float | None,
        holding_seed: bool,
    ) -> Volume:
        return grow_volume(voxels, z, seed.mask(), rim, depth, holding_seed=holding_seed)


def _score_rims(voxels: Voxels, z: int, section: Mask) -> Doubles:
    return score_rims(grow(voxels, z, section, holding_seed=True), section, z)


def grower_of(catalogue: Catalogue) -> Grower:
    """Return the one grower that a catalogue's searches share."""
    if (catalogue := catalogue.plain) not in _growers:
        _growers[catalogue] = Grower(catalogue.index, catalogue.cache)
    return _growers[catalogue]


_growers = WeakKeyDictionary[Catalogue, Grower]()


class _Seed(NamedTuple):
    """A flat mask, packed so that it can be a key."""

    box: tuple[int, ...]
    dtype: str
    packed: bytes

    @classmethod
    def of(cls, mask: Mask) -> "_Seed":
        return cls(mask.box, mask.labels.dtype.str, zlib.compress(mask.labels.tobytes(), 1))

    def mask(self) -> Mask:
        labels = np.frombuffer(zlib.decompress(self.packed), self.dtype)
        return Mask(self.box, labels.reshape(self.box[2] - self.box[0], -1))
