"""What training leaves in a search: its networks, what each has seen, and how far to trust them."""

import zlib
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from typing import NamedTuple

from napari_bpt_retrieval.engine.images import Plane, Window
from napari_bpt_retrieval.engine.mask import intersection
from napari_bpt_retrieval.engine.search.checks import Check
from napari_bpt_retrieval.engine.unet.network import UNet


class SeenCheck(NamedTuple):
    """A check, as it was when a network learned from it."""

    digest: str | None
    plane: Plane
    box: Window
    checksum: int  # of its objects

    @classmethod
    def of(cls, check: Check) -> "SeenCheck":
        masks = (mark.mask for mark in check.marks)
        checksum = sum(
            zlib.crc32(m.labels.tobytes(), zlib.crc32(repr(m.box).encode())) for m in masks
        )
        return cls(check.frame.digest, tuple(check.plane), check.box, checksum)

    def meets(self, check: Check) -> bool:
        is_there = (self.digest, self.plane) == (check.frame.digest, tuple(check.plane))
        return is_there and intersection(self.box, check.box) is not None


class Model(NamedTuple):
    """One set of weights, and the checks that it has learned from."""

    unet: UNet
    seen: frozenset[SeenCheck]


class Validation(NamedTuple):
    """How a class has fared on checked frames that were held out of its training."""

    trust: float  # the network's share of a hit's log-odds; at 0 it is not used
    f1_without: float
    f1_with: float


@dataclass(frozen=True, eq=False, repr=False)
class TrainedNetwork:
    """The network that `Results.train` has made.

    Attributes
    ----------
    classes
        For each class that it finds: its `trust`, from 0 to 1, and the F1 score on held-out frames,
        `f1_without` and `f1_with` it.
    models
        The network in use, and then those that each saw only a part of the checks.

    Examples
    --------
    >>> truth = np.kron(np.arange(1, 17).reshape(4, 4), np.pad(np.ones((12, 12), int), 6))
    >>> image = np.random.default_rng(0).poisson(20 + 60 * (truth > 0))
    >>> squares = Collection.from_arrays({"a": image, "b": image.T}).search(image, truth == 1)
    >>> checked = squares.check("a", truth).check("b", truth)
    >>> list(checked.train(steps=50).network.classes)  # leave the steps out for real work
    ['object']
    """

    models: tuple[Model, ...]
    classes: Mapping[str, Validation]  # in the order of the models' outputs

    def __repr__(self) -> str:
        return f"<TrainedNetwork from {len(self.models[0].seen)} checks: {dict(self.classes)}>"

    @property
    def unet(self) -> UNet:
        return self.models[0].unet

    def summary(self) -> str:
        """Say in a sentence for each class what the network has gained on held-out frames."""
        return "\n".join(
            f'For the class "{name}", the network takes the F1 score on frames that it has not '
            f"seen from {own.f1_without:.2f} to {own.f1_with:.2f}."
            if own.trust
            else f'For the class "{name}", the network does not clearly help beyond the frames '
            "that it has seen, so it is not used. More checked frames may change that."
            for name, own in self.classes.items()
        )

    def is_outdated_by(self, checks: Iterable[Check]) -> bool:
        """Whether these are other checks than it has learned from."""
        return frozenset(map(SeenCheck.of, checks)) != self.models[0].seen

    def blind_to(self, check: Check) -> int | None:
        """Return the place of the first model that has seen nothing of a frame, if one has not."""
        places = (n for n, m in enumerate(self.models) if not any(s.meets(check) for s in m.seen))
        return next(places, None)

    def with_model(self, place: int) -> "TrainedNetwork":
        """Return it with only one of its models."""
        return replace(self, models=self.models[place : place + 1])

    def rename_class(self, old: str, new: str) -> "TrainedNetwork":
        """Return it with the class `old` called `new`."""
        return replace(self, classes={new if n == old else n: v for n, v in self.classes.items()})

    def columns_of(self, name: str) -> dict[int, int]:
        """Return, by label, where a class's odds lie among all; nothing if it is not one of its."""
        pairs = zip(self.classes, self.unet.outputs, strict=True)
        every = [(own, label) for own, output in pairs for label in output.labels]
        return {label: column for column, (own, label) in enumerate(every) if own == name}
