"""What a learner is."""

from abc import abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar, NamedTuple

from napari_bpt_retrieval.engine.search.checks import Check
from napari_bpt_retrieval.engine.search.placing import Placer, TrainingSet
from napari_bpt_retrieval.engine.search.scoring.cost_model import CostModel, Units
from napari_bpt_retrieval.engine.search.scoring.scorer import Scorer


@dataclass(frozen=True, eq=False)
class ClassFeedback:
    """All that one class has to learn from."""

    model: CostModel  # at the user's own settings
    training: TrainingSet
    placer: Placer
    memory: Mapping[str, Any] = field(default_factory=dict)  # that of an earlier `Fit`


class Fit(NamedTuple):
    """What one class has learned."""

    model: CostModel  # at the settings in force
    scorer: Scorer
    memory: Mapping[str, Any]  # what it would need again where the marks' images are absent


@dataclass(frozen=True)
class Learner(Units):
    """All that a method learns from the examples and the marks."""

    #: The terms, by name and label, that it adds to the descriptors'.
    feedback_terms: ClassVar[Mapping[str, str]] = {}

    @abstractmethod
    def fit(self, by_class: Mapping[str, ClassFeedback]) -> dict[str, Fit]:
        """Fit each class, by name. The order of the marks must be of no account."""

    def with_checks(self, fit: Fit, feedback: ClassFeedback, checks: Sequence[Check]) -> Scorer:
        """Return a class's scorer once it has also learned from checked frames, if it can."""
        return fit.scorer

    def margins(self, fit: Fit, checks: Sequence[Check]) -> dict[int, float]:
        """Return, by tree, the working pixels by which checked objects exceed their nodes."""
        return {}
