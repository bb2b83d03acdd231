"""The built-in methods: each is a recipe for the index, and the stages of a search."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from napari_bpt_retrieval.engine import recipes
from napari_bpt_retrieval.engine.fitted import FITTED
from napari_bpt_retrieval.engine.index import IndexSettings
from napari_bpt_retrieval.engine.search.learning.classic import ClassicLearner
from napari_bpt_retrieval.engine.search.learning.feedback import ClassifierLearner
from napari_bpt_retrieval.engine.search.masking.segmenters import LeafGraphSegmenter, NodeSegmenter
from napari_bpt_retrieval.engine.search.method import Method
from napari_bpt_retrieval.engine.search.overlap import OverlapRule
from napari_bpt_retrieval.engine.search.query.reader import Reader, RoughPaintReader
from napari_bpt_retrieval.engine.search.scoring.calibration import Calibration


def fitted_learner(numbers: Mapping[str, Any]) -> ClassifierLearner:
    return ClassifierLearner(Calibration(**numbers["calibration"]))


CLASSIC = Method(
    **vars(recipes.CLASSIC),
    reader=Reader(),
    # No one curve fits its distances on the public sets. So until there are marks, it guesses even
    # odds at half the cost of the nearest hundredth of the nodes.
    learner=ClassicLearner(Calibration(midpoint=0.5, steepness=3.0)),
    segmenter=NodeSegmenter(),
    # The papers let hits overlap (6.6.7), and a rejection removes only that very hit.
    overlap=OverlapRule(exclusive=False, near_copy=0.97),
    missing_cost=0.8,
    structure_weight=0.5,
)
DEFAULT = Method(
    **vars(recipes.DEFAULT),
    reader=RoughPaintReader(),
    learner=fitted_learner(FITTED["default"]),
    segmenter=LeafGraphSegmenter(),
    overlap=OverlapRule(),
    missing_cost=0.68,
    structure_weight=0.25,
)


def get_method(settings: IndexSettings) -> Method:
    """Return a built-in method, to look at or to make a variant of.

    Parameters
    ----------
    settings
        Their `method`, `model` and `mask_model` say which.

    Examples
    --------
    >>> get_method(IndexSettings("classic")).structure_weight
    0.5
    """
    recipe = settings.recipe()
    if recipe.name == "learned":
        return replace(
            DEFAULT, **vars(recipe), learner=fitted_learner(FITTED["learned"]), missing_cost=0.72
        )
    return CLASSIC if recipe.name == "classic" else DEFAULT
