"""Fit the weights by which guesses at rough paint are scored, and print them.

python benchmarks/fit_readings.py DATA [--cache DIR]

Seeded objects of quality.py's five sets are painted in every rough way. The weights maximise the
expected squared IoU of the guess that is taken. "held_out" scores each set with weights fitted to
the other four.
"""

import numpy as np
from judged import FOUR, Task, arguments, report
from rough_paint import RANDOM_PAINTS, ROUGH_PAINTS
from scipy.optimize import minimize
from scipy.special import softmax

from napari_bpt_retrieval.engine.mask import Mask
from napari_bpt_retrieval.engine.search.query.guesses import Guesser
from napari_bpt_retrieval.engine.search.query.outline_fit import edge_profile

OBJECTS, PENALTY = 90, 2e-5


def objects(task, collection, rng):
    """Yield scenes, each with a mask of an object of a kind that the task asks for."""
    kinds = {kind for query in task.queries() for kind in query.kinds}
    found = [place for place, kind in task.truth.kind.items() if kind in kinds]
    for number in rng.permutation(len(found))[:OBJECTS]:
        name, label = found[number]
        image = collection.query_image(task.images / name)
        view, mask = image.view((0, 0, *image.shape)), task.truth.mask(name)[0] == label
        mask = view.grid.reduce(Mask.around(mask.astype(np.uint8))) > 0
        if mask.sum() >= 80:
            yield view.scene, mask


def cases(scene, mask, rng):
    """Yield the way of painting, the guesses' cues and their IoUs, for paint that needs a guess."""
    paints = {way: paint(mask) for way, paint in ROUGH_PAINTS.items()} | {"careful": mask}
    paints |= {way: paint(mask, rng) for way, paint in RANDOM_PAINTS.items()}
    cover = scene.leaves.partition.cover(mask)
    for way, paint in paints.items():
        if paint.sum() >= 50 and not edge_profile(paint, scene.pixels).follows_edge:
            sets, cues = Guesser(scene).for_paint(paint, np.zeros(len(cover), bool))
            area, shared = sets @ scene.leaves.area, sets @ cover
            kept, ious = area >= 0.6 * scene.smallest**2, shared / (area + cover.sum() - shared)
            if kept.any():
                yield way, {name: cue[kept] for name, cue in cues.items()}, ious[kept]


def fit(cues, ious):
    def loss(weights):
        value, slope = PENALTY * weights @ weights, 2 * PENALTY * weights
        for table, iou in zip(cues, ious, strict=True):
            chances = softmax(table @ weights)
            expected = chances @ iou**2
            value -= expected / len(cues)
            slope -= chances * (iou**2 - expected) @ table / len(cues)
        return value, slope

    return minimize(loss, np.zeros(cues[0].shape[1]), jac=True, method="L-BFGS-B").x


def main() -> None:
    rng, rows = np.random.default_rng(0), []
    with arguments(__doc__) as args:
        for task in (Task(args.data, name) for name in (*FOUR, "nuclei")):
            for scene, mask in objects(task, task.collection(args.cache, "default"), rng):
                for way, named, iou in cases(scene, mask, rng):
                    rows.append((task.name, way, np.column_stack(list(named.values())), iou))
    sets, ways, cues, ious = np.array(rows, object).T
    weights = fit(cues, ious)
    report(**dict(zip(named, weights.round(1), strict=True)))
    others = {name: fit(cues[sets != name], ious[sets != name]) for name in set(sets)}
    for scoring, by_set in (("fitted", dict.fromkeys(others, weights)), ("held_out", others)):
        taken = np.array([iou[(table @ by_set[name]).argmax()] for name, _, table, iou in rows])
        report(weights=scoring, **{way: taken[ways == way].mean() for way in dict.fromkeys(ways)})


if __name__ == "__main__":
    main()
