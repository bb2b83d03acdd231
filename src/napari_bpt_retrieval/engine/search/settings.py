"""What the user can set for one search. Widgets, options and saved searches follow from it."""

from collections.abc import Mapping
from dataclasses import dataclass, fields, replace
from typing import Annotated, Self

import pydantic
from pydantic import AfterValidator, BeforeValidator, Field

from napari_bpt_retrieval.engine.declaring import CHECKED, Amount, Settings, Share, setting
from napari_bpt_retrieval.engine.errors import SettingsError
from napari_bpt_retrieval.engine.recipes import DESCRIPTOR_NAMES, Recipe

MOST_ROTATIONS = 72
WIDEST_MARGIN = 500
"""The most pixels that the setting `margin` can be."""
EVEN_SHARES = 0.5  # the default ω_relpos
USUAL_RELATION_WEIGHT = 0.4

MARKS_TERM, CHECKS_TERM, NETWORK_TERM = "marks", "checks", "network"
FEEDBACK_TERMS = {
    MARKS_TERM: "Your marks",
    CHECKS_TERM: "Your checks",
    NETWORK_TERM: "Your network",
}
"""The terms of a distance that feedback adds, with their sliders' labels.

Each has a weight beside those of the descriptors, which is 1 unless it is set.
"""


@dataclass(frozen=True, kw_only=True)
class CostRecipe(Recipe):
    """A recipe, with the defaults of ξ and ω_struct."""

    missing_cost: float
    structure_weight: float


def _check_part_names(names: Mapping[int, str]) -> dict[int, str]:
    stripped = {label: name.strip() for label, name in names.items()}
    if len(set(stripped.values()) - {""}) < len(names):
        raise SettingsError(f"part_names is {names!r}; give each label a name of its own.")
    return stripped


def _check_size_range(sizes: tuple[float, float]) -> tuple[float, float]:
    if not 0 < sizes[0] <= sizes[1]:
        raise SettingsError(f"size_range is {sizes!r}; give a low and a high, such as (0.5, 2).")
    return sizes


Names = Annotated[frozenset[str], BeforeValidator(lambda v: [v] if isinstance(v, str) else v)]


@pydantic.dataclasses.dataclass(frozen=True, config=CHECKED)
class SearchSettings(Settings):
    """Settings of one search. The manual's page on settings lists them, with their defaults.

    Raises
    ------
    SettingsError
        If one is unknown, of the wrong type or out of its range.

    Examples
    --------
    >>> SearchSettings(weights={"size": 0}, rotations=24).rotations
    24
    """

    weights: Mapping[str, Amount] = setting(
        {},
        "Weights",
        "How much each descriptor counts (ω). Only ratios matter, and those left out keep the "
        "method's weight.",
    )
    label_weights: Mapping[int, Mapping[str, Amount]] = setting(
        {},
        "Weights by label",
        "Weights for the regions of one label (ω_ij). Marks do not change these.",
    )
    missing_cost: Amount | None = setting(
        None, "Cost if missing", "A part that fits worse than this is reported missing (ξ)."
    )
    label_missing_costs: Mapping[int, Amount] = setting(
        {}, "Cost if missing, by label", "The cost if missing for the regions of one label."
    )
    required: frozenset[int] = setting(
        frozenset(), "Required", "Labels whose regions may not be missing from a hit."
    )
    structure_weight: Share | None = setting(
        None, "Layout", "How much layout counts against appearance (ω_struct)."
    )
    relative_position_weight: Share = setting(
        EVEN_SHARES,
        "Position in layout",
        "Within layout, how much positions count against sizes (ω_relpos).",
    )
    relation_weight: Share = setting(
        USUAL_RELATION_WEIGHT,
        "Relations",
        "How much it counts that parts lie inside each other, touch or lie apart as the painted "
        "ones do.",
    )
    enclosed: bool = setting(
        True,
        "Part inside another",
        "Where one painted part lies inside the other, find it and grow the other around it.",
    )
    locked: Names = setting(
        frozenset(), "Locked out", "Descriptors that weigh 0, whatever marks and checks teach."
    )
    rotations: Annotated[int, Field(ge=1, le=MOST_ROTATIONS)] = setting(
        1, "Rotations", "Try the layout at this many even angles: 1 is upright, 24 is every 15°."
    )
    mirrored: bool = setting(False, "Mirrored", "Also match mirrored layouts and outlines.")
    size_range: Annotated[tuple[float, float], AfterValidator(_check_size_range)] | None = setting(
        None,
        "Size range",
        "The lowest and highest size to find, in widths of the query. Replaces the size weight.",
    )
    channel_weights: Mapping[str, Amount] = setting(
        {},
        "Channel weights",
        "How much each channel counts. Left out, 1 if it shows the example's outline, else 0.",
    )
    exact_paint: bool = setting(
        False, "Exact paint", "Search the paint as it is, not the object that it marks."
    )
    reading: Annotated[int, Field(ge=0, le=99)] = setting(
        0,
        "Reading",
        "Rough paint may mean several objects. This chooses among them; 0 is the likeliest.",
    )
    margin: Annotated[float, Field(ge=0, le=WIDEST_MARGIN)] | None = setting(
        None, "Margin", "Pixels by which masks are widened. Left out, 0 or what checks teach."
    )
    pieces_are_examples: bool = setting(
        False,
        "Pieces are examples",
        "Take separate pieces of one label as examples of one thing, not as parts of a layout.",
    )
    objects_only: bool = setting(
        False, "Segmented objects only", "Search only the segmentations' objects."
    )
    planes: bool = setting(
        False, "Planes, not volumes", "Search each slice of a z-stack as an image of its own."
    )
    z_spacing: Annotated[Amount | None, AfterValidator(lambda step: step or None)] = setting(
        None,
        "Z spacing",
        "The distance from one slice to the next, in place of what the files say. "
        "It is in µm, or in pixels where no file has a pixel size.",
    )
    part_names: Annotated[Mapping[int, str], AfterValidator(_check_part_names)] = setting(
        {}, "Part names", "What tables and exports call each label. Left out, region 1 and so on."
    )
    inside: str | None = setting(
        None,
        "Inside",
        "The class that this one's objects lie in; empty for none. Left out, the examples tell.",
    )

    def part_name(self, label: int) -> str:
        """Return what tables call one `label`."""
        return self.part_names.get(label, f"region {label}")

    def starting_weights(self, method: Recipe) -> dict[str, float]:
        """Return the weights of a `method` before marks or `label_weights` change them."""
        return {each.name: self.weights.get(each.name, each.weight) for each in method.descriptors}

    def strength_of(self, term: str, label: int) -> float:
        """Return the weight that a `label` has for a `term` of `FEEDBACK_TERMS`."""
        weights = {**self.weights, **self.label_weights.get(label, {})}
        return 0.0 if term in self.locked else weights.get(term, 1.0)

    def weights_for(self, label: int, method: Recipe) -> dict[str, float]:
        """Return one label's weight for each of the method's descriptors; they sum to 1."""
        defaults = self.starting_weights(method)
        weights = defaults | dict(self.weights) | dict(self.label_weights.get(label, {}))
        known = {*DESCRIPTOR_NAMES, *defaults, *FEEDBACK_TERMS}
        if unknown := (weights.keys() | self.locked) - known:
            raise SettingsError(
                f"The {method.name} method has no descriptor called {min(unknown)!r}. "
                f"Choose from {', '.join(defaults)}."
            )
        # Another method's descriptors are passed over, so that settings carry between indexes.
        weights = {name: 0.0 if name in self.locked else weights[name] for name in defaults}
        total = sum(weights.values())
        if total == 0:
            raise SettingsError(f"All weights of label {label} are zero. Raise at least one.")
        return {name: weight / total for name, weight in weights.items()}

    def missing_cost_for(self, label: int, method: CostRecipe) -> float:
        """Return the ξ of a `label` under a `method`, whether it is required or not."""
        shared = method.missing_cost if self.missing_cost is None else self.missing_cost
        return self.label_missing_costs.get(label, shared)

    def structure_weight_for(self, method: CostRecipe) -> float:
        """Return ω_struct under a `method`."""
        return method.structure_weight if self.structure_weight is None else self.structure_weight

    def unpinned(self) -> Self:
        """Return the settings less the weights that marks would teach if they were not set."""
        strengths = {
            label: own
            for label, weights in self.label_weights.items()
            if (own := {name: weights[name] for name in weights if name in FEEDBACK_TERMS})
        }
        return replace(
            self,
            label_weights=strengths,
            structure_weight=None,
            relative_position_weight=EVEN_SHARES,
            relation_weight=USUAL_RELATION_WEIGHT,
        )

    def over(self, learned: Self) -> Self:
        """Return the settings with the `learned` weights and margin wherever none has been set."""
        by_label = {
            label: {**learned.label_weights.get(label, {}), **self.label_weights.get(label, {})}
            for label in (*learned.label_weights, *self.label_weights)
        }
        structure = learned if self.structure_weight is None else self
        position = learned if self.relative_position_weight == EVEN_SHARES else self
        relation = learned if self.relation_weight == USUAL_RELATION_WEIGHT else self
        return replace(
            self,
            label_weights=by_label,
            channel_weights={**learned.channel_weights, **self.channel_weights},
            margin=learned.margin if self.margin is None else self.margin,
            structure_weight=structure.structure_weight,
            relative_position_weight=position.relative_position_weight,
            relation_weight=relation.relation_weight,
        )

    def edited(self, shown: Self, wanted: Self) -> Self:
        """Return the settings with whatever `wanted` has changed in `shown`.

        A learned weight that is shown, and is handed back as it was, does not become a set one.
        """
        changes = {
            each.name: getattr(wanted, each.name)
            for each in fields(self)
            if getattr(wanted, each.name) != getattr(shown, each.name)
        }
        if "label_weights" in changes:
            changes["label_weights"] = {}
            for label, weights in wanted.label_weights.items():
                own = self.label_weights.get(label, {})
                learned = shown.label_weights.get(label, {}).items() - own.items()
                if given := {name: w for name, w in weights.items() if (name, w) not in learned}:
                    changes["label_weights"][label] = given
        return replace(self, **changes)
