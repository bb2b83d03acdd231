"""From regions, settings and marks to a Plan."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from napari_bpt_retrieval.engine.descriptors import Matching, Specimen
from napari_bpt_retrieval.engine.descriptors.structure import SEARCHABLE, SEGMENTED
from napari_bpt_retrieval.engine.errors import SettingsError
from napari_bpt_retrieval.engine.index import Index
from napari_bpt_retrieval.engine.methods import Method
from napari_bpt_retrieval.engine.search.layout import Layout, poses_for
from napari_bpt_retrieval.engine.search.plan import Plan, RegionCost, Term
from napari_bpt_retrieval.engine.search.query.regions import Region
from napari_bpt_retrieval.engine.search.scales import NodeSample
from napari_bpt_retrieval.engine.search.settings import SearchSettings

_RANGE_STEEPNESS = 2.0  # a width 1.3 times past the size range adds about 0.5


@dataclass(frozen=True, eq=False)
class Planner:
    index: Index
    method: Method
    sample: NodeSample
    regions: Sequence[Region]
    settings: SearchSettings
    known_scales: Mapping[str, Any]

    @cached_property
    def matching(self) -> Matching:
        names, settings = self.index.space.names, self.settings
        if unknown := settings.channel_weights.keys() - set(names):
            raise SettingsError(
                f"The index has no channel called {min(unknown)!r}. Choose from {', '.join(names)}."
            )
        weights = np.array([settings.channel_weights.get(name, 1.0) for name in names])
        if not weights.any():
            raise SettingsError("All channel weights are zero. Raise at least one.")
        even = tuple((weights / weights.mean()).tolist())
        surveys = {name: np.array(survey) for name, (_, survey) in self._surveys.items()}
        signed = self.index.space.signed
        return Matching(signed, even, settings.mirrored, settings.size_range, surveys=surveys)

    @cached_property
    def _surveys(self) -> dict[str, tuple[str, Any]]:
        """By descriptor, the key and the value of its survey, which is kept among the scales."""
        surveys = {}
        for descriptor in self.method.descriptors:
            key = f"{self.method.name} survey {descriptor.name} {','.join(self.index.space.names)}"
            if survey := self.known_scales.get(key) or self.sample.survey(descriptor):
                surveys[descriptor.name] = key, survey
        return surveys

    @cached_property
    def scales(self) -> dict[str, Any]:
        """The known scales, and any others that this query needs."""
        scales = {**self.known_scales, **dict(self._surveys.values())}
        plain = replace(self.matching, size_range=None)
        for label in dict.fromkeys(region.label for region in self.regions):
            painted = [
                region.pieces[0].specimen for region in self.regions if region.label == label
            ]
            for descriptor in self.method.descriptors:
                if (key := self._scale_key(label, descriptor.name)) in scales:
                    continue
                if descriptor.fixed_scale is not None:
                    scale = descriptor.fixed_scale
                elif self.method.median_scales:
                    probes = [descriptor.probe(specimen, (), plain) for specimen in painted]
                    scale = self.sample.typical(descriptor, probes)
                else:
                    scale = self.sample.spread(descriptor, plain)
                scales[key] = max(scale, descriptor.smallest_scale)
        return scales

    def scale(self, label: int, name: str) -> float:
        return float(self.scales[self._scale_key(label, name)])

    def _scale_key(self, label: int, name: str) -> str:
        weights = self.matching.channel_weights
        channels = "" if len(set(weights)) == 1 else " " + ",".join(f"{w:.3g}" for w in weights)
        return f"{self.method.name} {label} {name}{channels}"

    @property
    def structure_weight(self) -> float:
        return self.settings.structure_weight_for(self.method) if len(self.regions) > 1 else 0.0

    def plan(self, marks: Sequence[Sequence[Specimen]] = ()) -> Plan:
        """Make the plan. `marks` holds each region's marked specimens, which move its probes."""
        settings, regions = self.settings, self.regions
        if settings.objects_only and self.index.settings.segmentations is None:
            raise SettingsError(
                "objects_only needs an index with segmentations. Index with the segmentations "
                "setting, or turn objects_only off."
            )
        if not (marks and self.method.learns_from_rejections):
            marks = [()] * len(regions)
        costs = tuple(self._cost(*pair) for pair in zip(regions, marks, strict=True))
        missing = tuple(settings.missing_cost_for(region.label, self.method) for region in regions)
        kind = SEGMENTED if settings.objects_only else SEARCHABLE
        return Plan(costs, self._layout(missing), missing, kind)

    def with_settings(self, settings: SearchSettings) -> "Planner":
        return replace(self, settings=settings, known_scales=self.scales)

    def _cost(self, region: Region, marks: Sequence[Specimen]) -> RegionCost:
        weights = self.settings.weights_for(region.label, self.method)
        if len(self.regions) > 1:
            gained = {d.name: weights[d.name] * d.gain_in_layout for d in self.method.descriptors}
            weights = {name: weight / sum(gained.values()) for name, weight in gained.items()}
        factors = {
            name: weight / self.scale(region.label, name) for name, weight in weights.items()
        }
        if self.settings.size_range is not None:
            others = 1 - weights["size"] or 1
            factors = {name: factor / others for name, factor in factors.items()}
            factors["size"], weights["size"] = _RANGE_STEEPNESS, 0
        matching = replace(self.matching, weights=weights)

        def terms(example: Specimen, marks: Sequence[Specimen]) -> tuple[Term, ...]:
            return tuple(
                Term(descriptor, descriptor.probe(example, marks, matching), factor)
                for descriptor in self.method.descriptors
                if (factor := factors[descriptor.name] * (1 - self.structure_weight)) > 0
            )

        examples = [piece.specimen for piece in region.pieces]
        taught = [list(marks)]
        if len(examples) > 1:  # an accepted hit moves only the example that it is nearest to
            alone = [RegionCost(region.label, (terms(example, ()),)) for example in examples]
            taught = [[mark for mark in marks if mark.grade < 0] for _ in examples]
            for mark in (mark for mark in marks if mark.grade > 0):
                costs = [cost.costs(mark.block, np.array([mark.node]))[0] for cost in alone]
                taught[int(np.argmin(costs))].append(mark)
        return RegionCost(region.label, tuple(map(terms, examples, taught)))

    def _layout(self, missing_costs: Sequence[float]) -> Layout:
        settings, structure = self.settings, self.structure_weight
        places = np.array([r.pieces[0].specimen.row("node.geometry") for r in self.regions], float)
        required = [region.label in settings.required for region in self.regions]
        position_weight = structure * settings.relative_position_weight
        turned = (settings.rotations, settings.mirrored) if position_weight else (1, False)
        offsets = places[:, :2] - places[:, :2].mean(axis=0)
        # Mostly the parts' own width: a ring's middle can shift far more than a dot's.
        extent = 1.3 * places[:, 2].mean() + 0.1 * np.sqrt((offsets**2).sum(axis=1).mean())
        return Layout(
            np.column_stack([np.where(required, np.inf, missing_costs), places]),
            poses_for(*turned),
            position_weight,
            structure - position_weight,
            float(extent) if self.method.extent_units else 0.0,
            self.method.disjoint_hits,
        )
