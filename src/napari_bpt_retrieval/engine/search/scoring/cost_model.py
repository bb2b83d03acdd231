"""From a query and its settings to the terms of a Scorer."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import compress
from typing import Any

import numpy as np

from napari_bpt_retrieval.engine.arrays import Doubles
from napari_bpt_retrieval.engine.descriptors import Descriptor, Exemplar, Matching
from napari_bpt_retrieval.engine.descriptors.feature_space import FeatureSpace
from napari_bpt_retrieval.engine.descriptors.vector import VectorDescriptor
from napari_bpt_retrieval.engine.descriptors.wholeness import Wholeness
from napari_bpt_retrieval.engine.errors import SettingsError
from napari_bpt_retrieval.engine.scanner.layout import Layout, poses_for
from napari_bpt_retrieval.engine.schema import LAYOUT_PART, SEARCHABLE, SEGMENTED
from napari_bpt_retrieval.engine.search.catalogue import Catalogue
from napari_bpt_retrieval.engine.search.query.reader import Query, Region
from napari_bpt_retrieval.engine.search.query.relations import outline_ranges
from napari_bpt_retrieval.engine.search.sample import NodeSample
from napari_bpt_retrieval.engine.search.scoring.calibration import Calibration
from napari_bpt_retrieval.engine.search.scoring.scorer import RegionCost, Scorer, Term
from napari_bpt_retrieval.engine.search.scoring.wholes import Enclosure, WholeFinder
from napari_bpt_retrieval.engine.search.settings import CostRecipe, SearchSettings

_RANGE_STEEPNESS = 2.0  # a width 1.3 times past the size range adds about 0.5
# This share of the parts' leeway allows for a slight turn, and is not needed with rotations. With
# still less leeway, benchmarks/planted.py scores higher, but real things are seldom that rigid.
_POSED_LEEWAY, _TURN_WEIGHT = 0.6, 3.0


_SMALL_TO_LARGE = 40, 100  # the root of an example's area, in working pixels
# A core is told by what lies around it, so its own grain may vary more than a lone thing's.
_CORE_GAINS = {"texture": 0.5, "distinctness": 0.5}
_UNHELD_TO_HELD = 0.6, 0.85  # the IoU of an example's whole with its tree's best node
_SMALLEST_SCALE = 1e-6


@dataclass(frozen=True)
class Units(ABC):
    """What a method measures distances and layouts in."""

    prior: Calibration  # before there are marks

    @abstractmethod
    def scale(self, descriptor: Descriptor[Any], label: int, model: "CostModel") -> float:
        """Return what a descriptor's distances from a label's examples are divided by (6.5.4)."""

    @abstractmethod
    def position_unit(self, places: Doubles) -> float:
        """Return `Layout.extent` for query regions with these rows, columns and sizes."""

    def rigidity(self, places: Doubles) -> float:
        """Return from 0 to 1 how closely such regions must follow a rotated pose."""
        return 0.0


@dataclass(frozen=True, eq=False)
class CostModel:
    """The papers' cost, Eq. 6.9 to 6.12, for one query at its settings. A Learner fills it in."""

    query: Query
    catalogue: Catalogue
    recipe: CostRecipe
    units: Units
    known_scales: Mapping[str, float]

    @property
    def settings(self) -> SearchSettings:
        return self.query.settings

    @property
    def regions(self) -> Sequence[Region]:
        return self.query.regions

    @cached_property
    def sample(self) -> NodeSample:
        """The nodes of the examples' own pictures. No other image has a say in a distance."""
        return self.catalogue.sample_of(*(view.table for view in self.query.views))

    @cached_property
    def matching(self) -> Matching:
        names, settings = self.catalogue.index.space.names, self.settings
        if unknown := settings.channel_weights.keys() - set(names):
            raise SettingsError(
                f"The index has no channel called {min(unknown)!r}. Choose from {', '.join(names)}."
            )
        weights = np.array([settings.channel_weights.get(name, 1.0) for name in names])
        if not weights.any():
            raise SettingsError("All channel weights are zero. Raise at least one.")
        empty = set.intersection(*(set(view.empty) for view in self.query.views))
        if np.delete(weights, list(empty)).any():
            weights[list(empty)] = 0
        even = tuple((weights / weights[weights > 0].mean()).tolist())
        found = {each.name: self.sample.statistics(each) for each in self.recipe.descriptors}
        statistics = {name: each for name, each in found.items() if each is not None}
        signed = self.catalogue.index.space.signed
        exemplar = self.regions[0].pieces[0].exemplar
        width = np.sqrt(np.median([piece.mask.sum() for piece in self.regions[0].pieces]))
        largeness = float(np.interp(width, _SMALL_TO_LARGE, (0, 1)))
        vectors = [each for each in self.recipe.descriptors if isinstance(each, VectorDescriptor)]
        return Matching(
            signed,
            even,
            settings.mirrored,
            settings.size_range,
            locked=settings.locked,
            largeness=largeness if any(signed) and len(self.regions) == 1 else 0.0,
            widths={each.name: len(exemplar.features(each.name)) for each in vectors},
            statistics=statistics,
        )

    @cached_property
    def scales(self) -> dict[str, float]:
        """The known scales, and any others that this query needs."""
        scales = dict(self.known_scales)
        for label in dict.fromkeys(region.label for region in self.regions):
            for descriptor in self.recipe.descriptors:
                if (key := self._scale_key(label, descriptor.name)) not in scales:
                    scales[key] = max(self.units.scale(descriptor, label, self), _SMALLEST_SCALE)
        return scales

    @cached_property
    def gains(self) -> dict[str, float]:
        """By descriptor, what its weight is multiplied by for these examples."""
        gains = {
            each.name: each.gain(self.matching) * (each.gain_in_layout if self.regions[1:] else 1)
            for each in self.recipe.descriptors
        }
        if self.query.outer:
            return {name: gain * _CORE_GAINS.get(name, 1) for name, gain in gains.items()}
        return gains

    def of_part(self, region: Region) -> "CostModel":
        """Return the model of the query's outer part, or of its whole."""
        return replace(self, query=Query(self.query.name, [region], self.settings))

    @cached_property
    def wholes(self) -> WholeFinder:
        """What finds the node that a core lies in."""
        whole, core = self.query.whole, self.regions[0]
        assert whole is not None
        sizes = [max(each.exemplar.geometry[2] for each in r.pieces) for r in (whole, core)]
        missing = self.settings.missing_cost_for(whole.label, self.recipe)
        return WholeFinder(self.of_part(whole).scorer().regions[0], sizes[0] / sizes[1], missing)

    @cached_property
    def whole_weight(self) -> float:
        """The share of a core's distance that its whole has, as far as trees hold such wholes."""
        if self.query.whole is None:
            return 0.0
        fit = np.mean([piece.overlaps.max() for piece in self.query.whole.pieces])
        return self.settings.relation_weight * float(np.interp(fit, _UNHELD_TO_HELD, (0, 1)))

    def scale(self, label: int, name: str) -> float:
        return float(self.scales[self._scale_key(label, name)])

    def _scale_key(self, label: int, name: str) -> str:
        weights = self.matching.channel_weights
        channels = "" if len(set(weights)) == 1 else " " + ",".join(f"{w:.3g}" for w in weights)
        return f"{label} {name}{channels}"

    @property
    def structure_weight(self) -> float:
        return self.settings.structure_weight_for(self.recipe) if len(self.regions) > 1 else 0.0

    @property
    def prior(self) -> Calibration:
        """The curve before there are marks. It is fitted to the distances of lone regions.

        A layout shrinks those by 1 - ω_struct. The usual ω is taken, so that the cut-off stays put.
        """
        shrinking = 1 - self.recipe.structure_weight if len(self.regions) > 1 else 1
        return self.units.prior.times(shrinking)

    def scorer(self, marks: Sequence[Sequence[Exemplar]] = ()) -> Scorer:
        """Make the scorer. `marks` holds what moves each region's probes."""
        settings, regions = self.settings, self.regions
        if settings.objects_only and self.catalogue.index.settings.segmentations is None:
            raise SettingsError(
                "objects_only needs an index with segmentations. Index with the segmentations "
                "setting, or turn objects_only off."
            )
        marks = marks or [()] * len(regions)
        costs = tuple(self._cost(*pair) for pair in zip(regions, marks, strict=True))
        missing = tuple(settings.missing_cost_for(region.label, self.recipe) for region in regions)
        kind = SEARCHABLE | (LAYOUT_PART if len(regions) > 1 else 0)
        kind = SEGMENTED if settings.objects_only else kind
        return Scorer(costs, self._layout(missing), missing, kind, self.prior)

    def with_settings(self, settings: SearchSettings) -> "CostModel":
        return replace(self, query=replace(self.query, settings=settings), known_scales=self.scales)

    def plain_costs(self) -> tuple[RegionCost, ...]:
        """Return costs at fixed weights, by the descriptors that compare looks directly."""
        direct = (VectorDescriptor, Wholeness)
        locked = {each.name for each in self.recipe.descriptors if not isinstance(each, direct)}
        plain = SearchSettings(
            structure_weight=0,
            relation_weight=0,
            locked=frozenset(locked),
            channel_weights=self.settings.channel_weights,
        )
        return self.with_settings(plain).scorer().regions

    def feature_spaces(self, label: int) -> list[FeatureSpace]:
        """Return the features that marks may learn from: those of the descriptors in use."""
        matching = self._matching_for(label)
        used = (each for each in self.recipe.descriptors if matching.weights[each.name])
        return [space for each in used for space in each.feature_spaces(matching)]

    def _matching_for(self, label: int) -> Matching:
        weights = self.settings.weights_for(label, self.recipe)
        if self.settings.size_range is not None:  # then no other descriptor may judge the size
            weights["size"] = 0
        return replace(self.matching, weights=weights)

    def _cost(self, region: Region, marks: Sequence[Exemplar]) -> RegionCost:
        weights = self.settings.weights_for(region.label, self.recipe)
        gained = {name: weight * self.gains[name] for name, weight in weights.items()}
        weights = {name: weight / sum(gained.values()) for name, weight in gained.items()}
        factors = {
            name: weight / self.scale(region.label, name) for name, weight in weights.items()
        }
        if self.settings.size_range is not None:
            if "size" not in weights:
                raise SettingsError("size_range needs a method with a size descriptor.")
            others = 1 - weights["size"] or 1
            factors = {name: factor / others for name, factor in factors.items()}
            factors["size"] = _RANGE_STEEPNESS
        matching = self._matching_for(region.label)

        looks = 1 - self.structure_weight - self.whole_weight

        def terms(example: Exemplar, marks: Sequence[Exemplar]) -> tuple[Term, ...]:
            return tuple(
                Term(descriptor, descriptor.probe(example, marks, matching), factor)
                for descriptor in self.recipe.descriptors
                if (factor := factors[descriptor.name] * looks) > 0
            )

        examples = [piece.exemplar for piece in (*region.pieces, *region.rescaled)]
        marks_by_example = [marks] + [[] for _ in examples[1:]]
        if len(examples) > 1 and marks:  # a hit moves only the example that it is nearest to
            alone = (RegionCost(region.label, (terms(example, ()),)) for example in examples)
            nearest = np.sum([[*cost.parts_of(marks).values()] for cost in alone], axis=1).argmin(0)
            marks_by_example = [list(compress(marks, nearest == n)) for n in range(len(examples))]
        shared = (Term(Enclosure(), self.wholes, self.whole_weight),) if self.whole_weight else ()
        return RegionCost(region.label, tuple(map(terms, examples, marks_by_example)), shared)

    def _layout(self, missing_costs: Sequence[float]) -> Layout:
        settings, structure = self.settings, self.structure_weight
        places = np.array([r.pieces[0].exemplar.geometry for r in self.regions], float)
        required = [region.label in settings.required for region in self.regions]
        position_weight = structure * settings.relative_position_weight
        turned = (settings.rotations, settings.mirrored) if position_weight else (1, False)
        rigidity = self.units.rigidity(places) if turned[0] > 1 else 0.0
        relations = self.query.relations
        return Layout(
            np.column_stack([np.where(required, np.inf, missing_costs), places]),
            poses_for(*turned),
            position_weight,
            structure - position_weight,
            self.units.position_unit(places) * (1 - _POSED_LEEWAY * rigidity),
            turn_weight=_TURN_WEIGHT * rigidity,
            relations=outline_ranges(relations, len(places)) if relations else None,
            relation_weight=structure * settings.relation_weight,
        )
