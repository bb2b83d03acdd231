"""Fit the two models that turn a trained network's maps into odds: "network" in engine/fitted.json.

    python benchmarks/fitting/fit_network.py benchmarks/lists/jobs{,-more}/*.json --data DATA
        [--queries N] [--cache DIR] [--write]

For each example, frames are checked as in finish.py, and a network is trained on them. Every node
of some unchecked images then gets its best IoU with an object. Each line gives the F1 score of the
network's own tree in one set, at weights that were fitted to the other sets.
"""

import sys
from pathlib import Path
from typing import NamedTuple

sys.path.insert(0, str(Path(__file__).parents[1]))  # benchmarks/, which holds common/

import numpy as np
from common.console import job_parser, report
from common.users import checked_searches
from fit_scorer import logistic, rounded, write_fitted

from napari_bpt_retrieval.engine import schema
from napari_bpt_retrieval.engine.fitted import FITTED
from napari_bpt_retrieval.engine.images.source import nearest_indices
from napari_bpt_retrieval.engine.scanner.overlaps import best_overlaps
from napari_bpt_retrieval.engine.scanner.table import JoinedArrays, RegionTable
from napari_bpt_retrieval.engine.search.learning.network_term import COUNTED_FROM
from napari_bpt_retrieval.engine.search.scoring.calibration import logit
from napari_bpt_retrieval.engine.unet import odds, rows, trees
from napari_bpt_retrieval.engine.unet.watershed import watershed

IMAGES = 10
WRONG_TO_RIGHT = 0.35, 0.75  # IoU: between these, a node's target rises from 0 to 1


class Case(NamedTuple):
    """One image, and what one network makes of it."""

    maps: object
    output: object
    pixel_area: float
    table: RegionTable
    objects: np.ndarray

    def basins(self):
        """Return the cues of the network's nodes, their IoUs, and their spans."""
        found = watershed(self.maps.depth, self.maps.foreground > trees.FOREGROUND)
        inside = found.basins.labels >= 0
        shared = np.zeros((found.basins.count, self.objects.max() + 1))
        np.add.at(shared, (found.basins.labels[inside], self.objects[inside]), 1)
        shared = found.tree.sums(shared)
        unions = shared.sum(axis=1)[:, None] + np.bincount(self.objects.ravel()) - shared
        cues = odds.measure_basins(found, self.maps, self.output, self.pixel_area)
        return cues, (shared / unions)[:, 1:].max(axis=1, initial=0), found.tree.spans

    def agreement(self):
        """Return the cues of the index's nodes, and their IoUs."""
        valid, leaf_maps = self.objects >= 0, self.table.leaf_maps(0, self.objects.shape)
        tree = trees.grow_tree(self.maps, self.output, valid, self.pixel_area)
        cues, _ = rows.compare_nodes(self.table, leaf_maps, tree, self.maps, 0)
        areas = np.bincount(self.objects.ravel())[1:]
        ious, _ = best_overlaps(self.table, 0, leaf_maps, self.objects, areas)
        kept = self.table.kinds & schema.SEARCHABLE > 0
        return {name: cue[kept] for name, cue in cues.items()}, ious[kept]


def cases_of(collection, user, results):
    index, unet = collection.index, results.network.unet
    checked = {check.path.as_posix() for check in results.checks}
    names = sorted(user.truth.labels, key=lambda name: name in checked)
    for name in names[: max(min(IMAGES, len(names) - len(checked)), 2)]:
        segment, number = index.items_of(name)[0]
        item, source = segment.item(number), index.open_source(name)
        labels = user.truth.labels[name]
        own = np.isin(labels, [label for image, label in user.things if image == name]) * labels
        own = own[np.ix_(*map(nearest_indices, own.shape, item.working_shape))]
        objects = np.searchsorted(np.union1d(own, 0), own)
        features = unet.inputs.read(source, (), item.window, item.working_shape, index.space)
        area = labels.size / own.size
        table = RegionTable(JoinedArrays([segment.item_arrays(number)]))
        yield Case(unet.predict(features, area**0.5)[0], unet.outputs[0], area, table, objects)


def fit(by_set):
    """Fit lists of (cues, IoUs), one for each set. The sets count alike, by their right nodes."""
    features, targets, counts = [], [], []
    for own in by_set:
        features += [
            np.column_stack([np.ones(len(ious)), *cues.values()]) for cues, ious, *_ in own
        ]
        targets.append(np.interp(np.hstack([each[1] for each in own]), WRONG_TO_RIGHT, (0, 1)))
        counts.append(np.full(len(targets[-1]), 1 / (targets[-1].sum() + 50)))
    weights = logistic(np.vstack(features), np.hstack(targets), np.hstack(counts))
    return rounded(dict(zip(["offset", *by_set[0][0][0]], weights, strict=True)))


def f1_score(cases, measured, weights):
    right = found = 0
    for cues, ious, spans in measured:
        own = weights["offset"] + sum(weights[name] * cue for name, cue in cues.items())
        taken = np.zeros(len(ious), bool)
        for node in np.argsort(-own)[: np.count_nonzero(own > logit(COUNTED_FROM))]:
            if not taken[slice(*spans[node])].any():
                taken[slice(*spans[node])] = True
                right, found = right + (ious[node] > 0.5), found + 1
    return 2 * right / max(found + sum(case.objects.max() for case in cases), 1)


def fit_all(sets):
    basins = {name: [case.basins() for case in cases] for name, cases in sets.items()}
    for name, cases in sets.items():
        weights = fit([own for other, own in basins.items() if other != name])
        report(left_out=name, f1=f1_score(cases, basins[name], weights))
    FITTED["network"]["basins"] = fit(list(basins.values()))
    FITTED["network"]["agreement"] = fit([[c.agreement() for c in own] for own in sets.values()])
    return FITTED["network"]


def main():
    parser = job_parser(__doc__)
    parser.add_argument("--write", action="store_true", help="write the weights into the package")
    args, sets = parser.parse_args(), {}
    for job, collection, user, results, _ in checked_searches(args):
        sets.setdefault(job.name, []).extend(cases_of(collection, user, results.train()))
    numbers = fit_all(sets)
    report(**numbers)
    if args.write:
        write_fitted({"network": numbers})


if __name__ == "__main__":
    main()
