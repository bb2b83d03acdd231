"""What the user can set for one search. Widgets, options and saved searches follow from it."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field, fields, replace
from numbers import Real
from typing import Any, Self

from napari_bpt_retrieval.engine.errors import SettingsError
from napari_bpt_retrieval.engine.recipes import DESCRIPTOR_NAMES, Recipe

MOST_ROTATIONS = 72
WIDEST_MARGIN = 500
EVEN_SHARES = 0.5  # the default ω_relpos
USUAL_RELATION_WEIGHT = 0.4

MARKS_TERM, CHECKS_TERM, NETWORK_TERM = "marks", "checks", "network"
TAUGHT_TERMS = {MARKS_TERM: "Your marks", CHECKS_TERM: "Your checks", NETWORK_TERM: "Your network"}
"""The terms of a distance that the user has taught, with their sliders' labels.

Each has a weight beside those of the descriptors, which is 1 unless it is set.
"""


@dataclass(frozen=True, kw_only=True)
class CostRecipe(Recipe):
    """A recipe, with the defaults of ξ and ω_struct."""

    missing_cost: float
    structure_weight: float


def _about(label: str, help: str) -> dict[str, str]:
    return {"label": label, "help": help}


@dataclass(frozen=True)
class SearchSettings:
    """Settings of one search. What is left out takes the method's default."""

    weights: Mapping[str, float] = field(
        default_factory=dict,
        metadata=_about("Weights", "How much each descriptor counts (ω). Only ratios matter."),
    )
    label_weights: Mapping[int, Mapping[str, float]] = field(
        default_factory=dict,
        metadata=_about(
            "Weights by label",
            "Weights for the regions of one label (ω_ij). Marks keep to these.",
        ),
    )
    missing_cost: float | None = field(
        default=None,
        metadata=_about(
            "Cost if missing", "A part that fits worse than this is reported missing (ξ)."
        ),
    )
    label_missing_costs: Mapping[int, float] = field(
        default_factory=dict,
        metadata=_about("Cost if missing, by label", "ξ for the regions of one label."),
    )
    required: frozenset[int] = field(
        default=frozenset(),
        metadata=_about("Required", "Labels whose regions may not be missing from a hit."),
    )
    structure_weight: float | None = field(
        default=None,
        metadata=_about("Layout", "How much layout counts against appearance, 0 to 1 (ω_struct)."),
    )
    relative_position_weight: float = field(
        default=EVEN_SHARES,
        metadata=_about(
            "Position in layout",
            "Within layout, how much positions count against sizes, 0 to 1 (ω_relpos).",
        ),
    )
    relation_weight: float = field(
        default=USUAL_RELATION_WEIGHT,
        metadata=_about(
            "Relations",
            "How much it counts that parts lie inside each other, touch or lie apart as the "
            "painted ones do, 0 to 1.",
        ),
    )
    enclosed: bool = field(
        default=True,
        metadata=_about(
            "Part inside another",
            "Where one painted part lies inside the other, find it and grow the other around it.",
        ),
    )
    locked: frozenset[str] = field(
        default=frozenset(),
        metadata=_about("Locked out", "Descriptors that weigh 0, whatever feedback learns."),
    )
    rotations: int = field(
        default=1,
        metadata=_about(
            "Rotations", "Try the layout at this many even angles: 1 is upright, 24 is every 15°."
        ),
    )
    mirrored: bool = field(
        default=False, metadata=_about("Mirrored", "Also match mirrored layouts and outlines.")
    )
    size_range: tuple[float, float] | None = field(
        default=None,
        metadata=_about(
            "Size range",
            "Sizes to find, as multiples of the query's width. Replaces the size weight.",
        ),
    )
    channel_weights: Mapping[str, float] = field(
        default_factory=dict,
        metadata=_about(
            "Channel weights",
            "How much each channel counts. Left out, 1 if it shows the example's outline, else 0.",
        ),
    )
    exact_paint: bool = field(
        default=False,
        metadata=_about("Exact paint", "Search the paint as it is, not the object that it marks."),
    )
    reading: int = field(
        default=0,
        metadata=_about("Reading", "Which reading of rough paint to search; 0 is the likeliest."),
    )
    margin: float | None = field(
        default=None,
        metadata=_about(
            "Margin", "Pixels by which masks are widened. Checks teach it, unless it is set."
        ),
    )
    pieces_are_examples: bool = field(
        default=False,
        metadata=_about(
            "Pieces are examples",
            "Take separate pieces of one label as examples of one thing, not as parts of a layout.",
        ),
    )
    objects_only: bool = field(
        default=False,
        metadata=_about("Segmented objects only", "Search only the segmentations' objects."),
    )
    planes: bool = field(
        default=False,
        metadata=_about(
            "Planes, not volumes", "Search each slice of a z-stack as an image of its own."
        ),
    )
    z_spacing: float | None = field(
        default=None,
        metadata=_about(
            "Z spacing",
            "From one slice of a stack to the next, in µm, in place of what the files say. "
            "Where no file has a pixel size, in pixels.",
        ),
    )
    part_names: Mapping[int, str] = field(
        default_factory=dict,
        metadata=_about("Part names", "What tables and exports call each label."),
    )
    inside: str | None = field(
        default=None,
        metadata=_about(
            "Inside",
            "The class that this one's objects lie in; empty for none. "
            "Left out, the examples tell.",
        ),
    )

    def __post_init__(self) -> None:
        # Copies, so that a caller's later edits cannot change a search that has been run.
        cleaned = {
            "weights": _amounts(self.weights, "weight"),
            "label_weights": {
                int(label): _amounts(weights, "weight")
                for label, weights in self.label_weights.items()
            },
            "missing_cost": self.missing_cost and _amount(self.missing_cost, "missing_cost"),
            "label_missing_costs": {
                int(label): _amount(cost, "missing_cost")
                for label, cost in self.label_missing_costs.items()
            },
            "required": frozenset(int(label) for label in self.required),
            "structure_weight": self.structure_weight
            and _amount(self.structure_weight, "structure_weight", 1),
            "relative_position_weight": _amount(
                self.relative_position_weight, "relative_position_weight", 1
            ),
            "relation_weight": _amount(self.relation_weight, "relation_weight", 1),
            "locked": frozenset([self.locked] if isinstance(self.locked, str) else self.locked),
            "rotations": _count(self.rotations, "rotations", 1, MOST_ROTATIONS),
            "size_range": None if self.size_range is None else _size_range(self.size_range),
            "channel_weights": _amounts(self.channel_weights, "channel weight"),
            "reading": _count(self.reading, "reading", 0, 99),
            "margin": self.margin and _amount(self.margin, "margin", WIDEST_MARGIN),
            "z_spacing": (self.z_spacing and _amount(self.z_spacing, "z_spacing")) or None,
            "part_names": _part_names(self.part_names),
        }
        for name, value in cleaned.items():
            object.__setattr__(self, name, value)

    def part_name(self, label: int) -> str:
        """Return what tables call one label."""
        return self.part_names.get(label, f"region {label}")

    def starting_weights(self, method: Recipe) -> dict[str, float]:
        """Return the descriptors' weights before marks or `label_weights` change them."""
        return {each.name: self.weights.get(each.name, each.weight) for each in method.descriptors}

    def strength_of(self, term: str, label: int) -> float:
        """Return one label's weight for one of `TAUGHT_TERMS`."""
        weights = {**self.weights, **self.label_weights.get(label, {})}
        return 0.0 if term in self.locked else weights.get(term, 1.0)

    def weights_for(self, label: int, method: Recipe) -> dict[str, float]:
        """Return one label's weight for each of the method's descriptors; they sum to 1."""
        defaults = self.starting_weights(method)
        weights = defaults | dict(self.weights) | dict(self.label_weights.get(label, {}))
        known = {*DESCRIPTOR_NAMES, *defaults, *TAUGHT_TERMS}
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
        """Return one label's ξ, whether it is required or not."""
        shared = method.missing_cost if self.missing_cost is None else self.missing_cost
        return self.label_missing_costs.get(label, shared)

    def structure_weight_for(self, method: CostRecipe) -> float:
        """Return ω_struct."""
        return method.structure_weight if self.structure_weight is None else self.structure_weight

    def unpinned(self) -> Self:
        """Return the settings less the weights that marks would teach if they were not set."""
        strengths = {
            label: own
            for label, weights in self.label_weights.items()
            if (own := {name: weights[name] for name in weights if name in TAUGHT_TERMS})
        }
        return replace(
            self,
            label_weights=strengths,
            structure_weight=None,
            relative_position_weight=EVEN_SHARES,
            relation_weight=USUAL_RELATION_WEIGHT,
        )

    def over(self, learned: Self) -> Self:
        """Return the settings with the learned weights and margin wherever none has been set."""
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

    def to_json(self) -> dict[str, Any]:
        """Return the settings as JSON types, but for the labels that key its objects."""
        values = {setting.name: getattr(self, setting.name) for setting in fields(self)}
        return values | {"required": sorted(self.required), "locked": sorted(self.locked)}

    @classmethod
    def from_json(cls, data: Mapping[str, Any]) -> Self:
        """Read what `to_json` wrote."""
        return cls(**data)


def _amount(value: Any, name: str, most: float = math.inf) -> float:
    if not (isinstance(value, Real) and math.isfinite(value) and 0 <= float(value) <= most):
        allowed = "a number of 0 or more" if most == math.inf else f"a number from 0 to {most}"
        raise SettingsError(f"{name} is {value!r}; give {allowed}.")
    return float(value)


def _amounts(values: Mapping[str, float], kind: str) -> dict[str, float]:
    return {name: _amount(value, f"The {kind} of {name}") for name, value in values.items()}


def _count(value: Any, name: str, least: int, most: int) -> int:
    if value not in range(least, most + 1):
        raise SettingsError(f"{name} is {value!r}; give a whole number from {least} to {most}.")
    return int(value)


def _part_names(names: Mapping[int, str]) -> dict[int, str]:
    texts = {name.strip() for name in names.values() if isinstance(name, str)} - {""}
    if len(texts) < len(names) or not all(str(label).isdecimal() for label in names):
        raise SettingsError(
            f"part_names is {dict(names)!r}; give each label's number a name of its own, as text."
        )
    return {int(label): name.strip() for label, name in names.items()}


def _size_range(limits: Any) -> tuple[float, float]:
    sizes = [_amount(limit, "A limit of size_range") for limit in limits]
    if len(sizes) != 2 or not 0 < sizes[0] <= sizes[1]:
        raise SettingsError(f"size_range is {limits!r}; give a low and a high, such as (0.5, 2).")
    return sizes[0], sizes[1]
