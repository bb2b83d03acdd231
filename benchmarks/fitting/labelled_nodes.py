"""The nodes of an indexed, labelled set, measured against seeded examples, for fit_scorer.py."""

from collections import Counter
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from common.scores import right_hits
from common.sets import Job

from napari_bpt_retrieval import ClassQuery, Request
from napari_bpt_retrieval.engine import schema
from napari_bpt_retrieval.engine.descriptors.cues import CUE_STEP, cue_names
from napari_bpt_retrieval.engine.errors import QueryError
from napari_bpt_retrieval.engine.mask import Mask
from napari_bpt_retrieval.engine.scanner.sifting import take_disjoint
from napari_bpt_retrieval.engine.search import Catalogue, pipeline
from napari_bpt_retrieval.frontend import Example

EXAMPLES = 32  # of each set
RIGHT_ROWS, WRONG_ROWS, POOL, RANKED = 100, 450, 8000, 1500  # nodes, for each example
UNFITTED = ("wholeness", "position", "orientation")


class Rows(NamedTuple):
    """Some nodes, as one example sees them."""

    terms: np.ndarray
    cues: np.ndarray
    ious: np.ndarray  # with an object of the example's kind
    counts: np.ndarray  # how many nodes each stands for, over the number of right ones


@dataclass
class Query:
    """One example."""

    term_names: list[str]
    cue_names: tuple[str, ...]
    sample: Rows
    pool: Rows  # the nodes that the present numbers like best
    pool_places: np.ndarray  # each one's image, object, span and core
    weight: float
    gains: np.ndarray  # of the terms' weights, in its collection
    n_objects: int  # of its kind, in the other images

    def rank(self, distances):
        """Return the distances of the pool's hits, and which of them are right."""
        image, thing = self.pool_places.T[:2]
        spans, cores = (each.astype(np.uint16) for each in np.hsplit(self.pool_places[:, 2:], 2))
        order, found = np.lexsort([distances, image]), []
        for own in np.split(order, np.flatnonzero(np.diff(image[order])) + 1):
            found += take_disjoint(own, spans, cores, len(own)).tolist()
        hits = np.array(sorted(found, key=distances.__getitem__)[:RANKED])
        matches = zip(self.pool.ious[hits], thing[hits], strict=True)
        return distances[hits], right_hits(matches, 0.5)


class LabelledSet:
    def __init__(self, file, data, cache, method):
        self.job = job = Job(file, data)
        self.name, self.spec, self.truth = job.name, job.spec, job.truth
        self.collection = job.collection(cache, method)
        self.catalogue, self.things = Catalogue(self.collection.index), list(self.truth.kind)

    @cached_property
    def queries(self):
        return list(filter(None, map(self._query, self.examples(EXAMPLES))))

    @cached_property
    def usual_cues(self):
        return self._nodes["cues"][::50]

    def image(self, name):
        return self.collection.query_image(self.job.images / name)

    def examples(self, count):
        """Choose objects that have their like in other images, rare kinds more than their share."""
        kinds, areas = self.truth.kind, self.truth.areas
        overall, by_image = Counter(kinds.values()), Counter((n, k) for (n, _), k in kinds.items())
        fit = [
            (name, label)
            for (name, label), kind in kinds.items()
            if areas[name][label] > 100 and overall[kind] - by_image[name, kind] >= 2
        ]
        chances = np.array([overall[kinds[each]] ** -0.5 for each in fit])
        rng = np.random.default_rng(0)
        chosen = rng.choice(len(fit), min(count, len(fit)), False, chances / chances.sum())
        return [fit[number] for number in chosen]

    @cached_property
    def _nodes(self):
        """Every searchable node's segment, number, cues, best object, IoU with that, and place."""
        number_of, columns = {thing: n for n, thing in enumerate(self.things)}, []
        for image, name in enumerate(self.spec["images"]):
            (tile,) = self.catalogue.tiles_of(name, ())
            table, item = tile.table, tile.item
            labels = tile.grid.reduce(Mask.around(self.truth.labels[name]))
            best = np.zeros((len(table.item_spans(item)), 2))
            for label in np.unique(labels).tolist():
                if (name, label) in number_of:
                    ious = table.node_overlaps(
                        item, table.cover(item, tile.leaf_maps()[:, labels == label])
                    )
                    better = ious > best[:, 0]
                    best[better] = np.column_stack(
                        [ious[better], np.full(better.sum(), number_of[name, label])]
                    )
            own = np.flatnonzero(table.kinds[table.item_nodes(item)] & schema.SEARCHABLE)
            nodes = own + table.node_starts[item]
            extent = np.hstack([table.spans[nodes], table.per_node(schema.NODE_CORE)[nodes]])
            cues = table.features(schema.NODE_CUES, nodes).astype(np.float32) * np.float32(CUE_STEP)
            columns.append(
                {
                    "segment": np.full(len(nodes), tile.segment),
                    "node": nodes,
                    "cues": cues[:, : len(cue_names(cues.shape[1]))],
                    "iou": best[own, 0],
                    "place": np.column_stack(
                        [np.full(len(own), image), best[own, 1], extent]
                    ).astype("i4"),
                }
            )
        return {name: np.concatenate([each[name] for each in columns]) for name in columns[0]}

    def _measured(self, measure, chosen):
        """Return `measure(table, nodes)` for some of `_nodes`."""
        values, segments = np.empty(len(chosen), np.float32), self._nodes["segment"][chosen]
        for number in np.unique(segments):
            own = segments == number
            values[own] = measure(self.catalogue.tables[number], self._nodes["node"][chosen[own]])
        return values

    def _query(self, thing):
        name, label = thing
        example = Example(
            self.image(name), (self.truth.labels[name] == label).view("u1"), exact=True
        )
        try:
            search = pipeline.fit(
                self.catalogue, self.collection.method, Request((ClassQuery("thing", (example,)),))
            )
        except QueryError:  # it is finer than the index
            return None
        (fitted,), nodes = search.classes.values(), self._nodes
        if len(fitted.model.regions) > 1:  # it lies in pieces
            return None
        (region,) = fitted.scorer.regions
        is_kind = np.array(
            [self.truth.kind[each] == self.truth.kind[thing] for each in self.things]
        )
        ious = nodes["iou"] * is_kind[nodes["place"][:, 1]]
        others = np.flatnonzero(nodes["place"][:, 0] != self.spec["images"].index(name))
        order = others[np.argsort(self._measured(region.costs, others))]
        right, wrong = order[ious[order] >= 0.5], order[ious[order] < 0.5]
        if len(right) == 0:
            return None
        rng, chances = np.random.default_rng(0), 1 / (np.arange(len(wrong)) + 3.0 * len(right))
        chances = np.minimum(WRONG_ROWS * chances / chances.sum(), 1)
        drawn, some = rng.random(len(wrong)) < chances, rng.permutation(right)[:RIGHT_ROWS]
        counts = np.append(np.full(len(some), 1 / len(some)), 1 / chances[drawn] / len(right))
        chosen = np.concatenate([some, wrong[drawn], order[:POOL]])
        terms = dict(self._terms(region, fitted.model, chosen))
        rows = np.column_stack(list(terms.values())), nodes["cues"][chosen], ious[chosen]
        sample = Rows(*(each[: len(counts)] for each in rows), counts)
        pool = Rows(*(each[len(counts) :] for each in rows), None)
        names = cue_names(nodes["cues"].shape[1])
        # An example whose like nothing finds says little about how to find them.
        weight = 0.1 + np.isin(order[: 3 * len(right)], right).mean() ** 0.5
        gains = np.array([fitted.model.gains[n.replace("contrast", "learned")] for n in terms])
        n_objects = self.truth.counts(self.truth.kind[thing], name).total()
        places = nodes["place"][order[:POOL]]
        return Query(list(terms), names, sample, pool, places, weight, gains, n_objects)

    def _terms(self, region, model, chosen):
        """Yield each descriptor's name and distances; the learned one has two parts."""
        for term in region.examples[0]:
            name = term.descriptor.name
            if name == "learned":
                for part, probe in zip(("learned", "contrast"), term.probe, strict=True):
                    alone = term._replace(probe=[probe._replace(factor=1)], factor=1)
                    yield part, self._measured(alone.costs, chosen)
            elif name not in UNFITTED:
                yield (
                    name,
                    self._measured(term._replace(factor=1 / model.scale(1, name)).costs, chosen),
                )
