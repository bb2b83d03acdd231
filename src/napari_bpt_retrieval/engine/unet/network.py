"""A trained network as plain data, and the maps that it makes of a picture."""

import hashlib
import itertools
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache, partial
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from napari_bpt_retrieval.engine.arrays import Floats
from napari_bpt_retrieval.engine.errors import QueryError
from napari_bpt_retrieval.engine.images import Plane, Shape, Source, Space, Window
from napari_bpt_retrieval.engine.models import Device, on_device

MOST_ZOOM = 2.5  # further enlarging shows a network nothing new
# What is seen around a slice of a stack, in steps. The far ones show where an object ends, and
# together they average out noise.
SLICES = (-4, -2, -1, 0, 1, 2, 4)
_WINDOW, _CONTEXT = 768, 48  # input pixels: what is run at once, and what it sees beyond that


class Output(NamedTuple):
    """What a network has learned to find of one class."""

    labels: tuple[int, ...]  # the query's; with several, it also tells the parts apart
    # Of the checked objects, in the collection's usual pixels.
    log_area: float
    log_area_spread: float
    length: float  # which few of them exceed

    @property
    def n_maps(self) -> int:
        """Foreground and depth, and then any parts."""
        return 2 + len(self.labels) * (len(self.labels) > 1)


class Inputs(NamedTuple):
    """How pictures are shown to a network."""

    channels: tuple[str, ...]  # as `Space.names`
    means: tuple[float, ...]
    deviation: float
    zoom: float  # input pixels to one of the collection's usual pixels
    slice_step: int  # above 0, it sees several slices: the unit of `SLICES`

    @property
    def n_slices(self) -> int:
        return len(SLICES) if self.slice_step else 1

    def places_in(self, space: Space) -> list[int]:
        """Return where its channels lie among a collection's: by name, or else in order."""
        if set(self.channels) <= set(space.names):
            return [space.names.index(name) for name in self.channels]
        if len(self.channels) != len(space.names) or set(self.channels) & set(space.names):
            raise QueryError(
                f"The network was trained on the channels {', '.join(self.channels)}, but this "
                f"collection has {', '.join(space.names)}. Index it with the same channels, or "
                'lock "network" and train again here.'
            )
        return list(range(len(self.channels)))

    def read(
        self, source: Source, plane: Plane, window: Window, shape: Shape, space: Space
    ) -> Floats:
        """Return all a window's features, as (slices, channels, rows, columns)."""
        planes = [plane] * self.n_slices
        if self.slice_step and (axis := source.info(plane).z_axis) is not None:
            present = {each.plane for each in source.planes}
            for place, steps in enumerate(SLICES):  # at an end of the stack, as far as it goes
                shifts = np.sign(steps) * np.arange(abs(steps) * self.slice_step, -1, -1)
                near = (
                    (*plane[:axis], plane[axis] + n, *plane[axis + 1 :]) for n in shifts.tolist()
                )
                planes[place] = next(each for each in near if each in present)
        features = {at: space.features(source.read(at, window, shape)) for at in set(planes)}
        return np.stack([features[at] for at in planes])

    def standardize(self, features: Any) -> Any:
        """Turn a tensor of (..., slices, channels, rows, columns) into the layers' input."""
        centred = features - features.new_tensor(self.means)[:, None, None]
        return (centred / self.deviation).flatten(-4, -3)


class Maps(NamedTuple):
    """What a network sees of one class, at each working pixel."""

    foreground: Floats  # a probability
    depth: Floats  # from 0 on an object's outline to 1 in its middle
    parts: NDArray[np.intp]  # the place of the likeliest part among the labels


@dataclass(frozen=True, eq=False)
class UNet:
    """One set of weights. It pickles, and its layers are built once in each process."""

    inputs: Inputs
    outputs: tuple[Output, ...]
    weights: Mapping[str, NDArray[Any]]

    @cached_property
    def digest(self) -> str:
        digest = hashlib.sha256(repr((self.inputs, self.outputs)).encode())
        for name in sorted(self.weights):
            digest.update(self.weights[name].tobytes())
        return digest.hexdigest()[:32]

    def __hash__(self) -> int:
        return hash(self.digest)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, UNet) and self.digest == other.digest

    def with_weights_of(self, layers: Any) -> "UNet":
        """Return a network with the weights of PyTorch layers, at half precision."""
        state = layers.state_dict().items()
        weights = {
            n: t.cpu().half().contiguous().numpy() for n, t in state if t.is_floating_point()
        }
        return replace(self, weights=weights)

    def layers(self) -> Any:
        """Build its PyTorch layers. Those for which it has no weights start at random."""
        import torch

        from napari_bpt_retrieval.engine.unet.module import Layers

        n_inputs = self.inputs.n_slices * len(self.inputs.channels)
        layers = Layers(n_inputs, sum(each.n_maps for each in self.outputs))
        layers.load_state_dict({n: torch.tensor(a) for n, a in self.weights.items()}, strict=False)
        return layers

    def predict(self, features: Floats, pixel_side: float) -> list[Maps]:
        """Return each output's maps, given its own channels' features and their pixels' side."""
        return on_device(partial(self._predict, features, pixel_side))

    def _predict(self, features: Floats, pixel_side: float, device: Device) -> list[Maps]:
        import torch

        from napari_bpt_retrieval.engine.unet.module import resize

        zoom, shape = min(self.inputs.zoom * pixel_side, MOST_ZOOM), features.shape[2:]
        image = self.inputs.standardize(torch.from_numpy(features))
        logits = torch.empty(sum(each.n_maps for each in self.outputs), *shape)
        bands = [_split_into_bands(side, zoom) for side in shape]
        with torch.inference_mode():
            for rows, columns in itertools.product(*bands):
                seen = image[:, rows.seen, columns.seen]
                scaled = resize(seen, tuple(max(round(n * zoom), 1) for n in seen.shape[1:]))
                found = _load_layers(self, device).logits(scaled.to(device.name, device.dtype))
                found = resize(found.cpu(), tuple(seen.shape[1:]))
                logits[:, rows.own, columns.own] = found[:, rows.kept, columns.kept]
        return [*map(_to_maps, torch.split(logits, [each.n_maps for each in self.outputs]))]


class _Band(NamedTuple):
    own: slice
    seen: slice  # with its context
    kept: slice  # its own, within what is seen


def _split_into_bands(length: int, zoom: float) -> list[_Band]:
    count, pad = -int(-length * zoom // _WINDOW), round(_CONTEXT / zoom)
    bands = []
    for start, stop in itertools.pairwise(length * n // count for n in range(count + 1)):
        first = max(start - pad, 0)
        own, kept = slice(start, stop), slice(start - first, stop - first)
        bands.append(_Band(own, slice(first, stop + pad), kept))
    return bands


def _to_maps(logits: Any) -> Maps:
    foreground, depth = logits[:2].sigmoid().numpy()
    parts = logits[2:].numpy().argmax(axis=0) if len(logits) > 2 else np.zeros(depth.shape, np.intp)
    return Maps(foreground, depth, parts)


@lru_cache(maxsize=3)
def _load_layers(unet: UNet, device: Device) -> Any:
    import torch

    return unet.layers().to(device.name, device.dtype, memory_format=torch.channels_last).eval()
