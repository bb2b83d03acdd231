"""What a mark looks like, as named features that it takes along to other folders."""

from collections.abc import Mapping, Sequence

import numpy as np

from napari_bpt_retrieval.engine.arrays import Doubles
from napari_bpt_retrieval.engine.descriptors import Exemplar
from napari_bpt_retrieval.engine.descriptors.base import GEOMETRY, features_of
from napari_bpt_retrieval.engine.recipes import Recipe
from napari_bpt_retrieval.engine.search.query.reader import Query
from napari_bpt_retrieval.engine.search.scoring.scorer import RELATION_TERM, Regions


def feature_names(recipe: Recipe) -> list[str]:
    return sorted({GEOMETRY, *(name for each in recipe.descriptors for name in each.feature_names)})


def feature_key(query: Query, place: int, name: str) -> str:
    """Queries of one region share their marks' features, and so do those of the same labels."""
    labels = [region.label for region in query.regions] if len(query.parts) > 1 else []
    return f"{name} of region {place} in {labels}"


def relation_of(regions: Regions) -> Doubles | None:
    return next((each.known_features.get(RELATION_TERM) for each in regions if each), None)


def tabulate_features(
    regions: Sequence[Regions], query: Query, recipe: Recipe
) -> dict[str, Doubles]:
    """Return objects' features, a row for each, with NaN where a region is missing."""
    columns = {}
    for place in range(len(query.regions)):
        present = [each[place] is not None for each in regions]
        exemplars = [own for each in regions if (own := each[place])]
        for name, rows in features_of(
            exemplars, feature_names(recipe) if exemplars else ()
        ).items():
            column = np.full((len(regions), rows.shape[1]), np.nan)
            column[present] = rows
            columns[feature_key(query, place, name)] = column
    relations = [known for each in regions if (known := relation_of(each)) is not None]
    if 0 < len(relations) == len(regions):
        columns[feature_key(query, 0, RELATION_TERM)] = np.array(relations)
    return columns


def recall_exemplars(features: Mapping[str, Doubles], query: Query, recipe: Recipe) -> Regions:
    """Return the exemplars of an object that is not here, if it has features like the query's."""
    names = feature_names(recipe)
    found: list[Exemplar | None] = []
    for place, region in enumerate(query.regions):
        known_features = {name: features.get(feature_key(query, place, name), ()) for name in names}
        model = region.pieces[0].view.any_node
        fits = all(
            np.shape(row) == model.features(name).shape for name, row in known_features.items()
        )
        rows = {name: np.asarray(row, np.float64) for name, row in known_features.items()}
        if np.shape(relation := features.get(feature_key(query, 0, RELATION_TERM), ())) == (1,):
            rows[RELATION_TERM] = np.asarray(relation, np.float64)
        found.append(
            Exemplar(None, known_features=rows) if fits and np.isfinite(rows[GEOMETRY][0]) else None
        )
    return found
