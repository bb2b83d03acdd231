"""Fit the weights by which paint is read, which are "guesses" and "care" in engine/fitted.json.

python benchmarks/fit_readings.py DATA [--cache DIR] [--write]

Seeded objects of fit_scorer.py's twelve sets are painted with care, and in every rough way. The
first weights maximise the expected squared IoU of the guess that is taken. The second say whether
the paint is better than that guess. The last line has the mean IoU of what is then read, with each
set left out of its own fit.
"""

from typing import NamedTuple

import numpy as np
from fit_scorer import fit_choice, logistic, rounded, write_fitted
from judged import FOUR, arguments, report
from labelled_nodes import LabelledSet
from rough_paint import RANDOM_PAINTS, ROUGH_PAINTS

from napari_bpt_retrieval.engine.mask import Mask
from napari_bpt_retrieval.engine.search.query.guesses import Guesser
from napari_bpt_retrieval.engine.search.query.outline_fit import care_cues, is_dab

OBJECTS, PENALTY = 60, 2e-5
CAREFUL_WEIGHT = 4  # to overrule careful work is worse than to take rough work as it is
STROKE_WEIGHT = 3  # it is the commonest rough paint, and the furthest from its object


class Case(NamedTuple):
    way: str
    guess_cues: dict
    guess_ious: np.ndarray
    care_cues: dict
    iou: float  # of the paint itself

    def guessed(self, weights):
        return self.guess_ious[sum(w * self.guess_cues[n] for n, w in weights.items()).argmax()]

    def read(self, numbers):
        is_careful = sum(w * self.care_cues[n] for n, w in numbers["care"].items()) > 0
        return self.iou if is_careful else self.guessed(numbers["guesses"])


def cases(labelled, rng):
    for name, label in sorted(labelled.examples(OBJECTS)):
        view = labelled.image(name).view((0, 0, 1, 1))
        mask = view.grid.reduce(Mask.around((labelled.truth.labels[name] == label).view("u1"))) > 0
        if mask.sum() < 80:
            continue
        paints = {way: paint(mask) for way, paint in ROUGH_PAINTS.items()} | {"careful": mask}
        paints |= {way: paint(mask, rng) for way, paint in RANDOM_PAINTS.items()}
        scene, cover = view.scene, view.scene.leaves.partition.cover(mask)
        for way, paint in paints.items():
            if paint.sum() < 50 or is_dab(paint, scene.pixels):  # it is read as a click
                continue
            sets, cues = Guesser(scene).for_paint(paint, np.zeros(len(cover), bool))
            area, shared = sets @ scene.leaves.area, sets @ cover
            if (kept := area >= 0.6 * scene.smallest**2).any():
                yield Case(
                    way,
                    {name: cue[kept] for name, cue in cues.items()},
                    (shared / (area + cover.sum() - shared))[kept],
                    care_cues(paint, scene.pixels),
                    (paint & mask).sum() / (paint | mask).sum(),
                )


def fit(cases):
    cases = cases + [case for case in cases if case.way == "stroke"] * (STROKE_WEIGHT - 1)
    rough = [c for c in cases if c.way != "careful" and not c.care_cues["follows an edge"]]
    guesses = fit_choice([(case.guess_cues, case.guess_ious) for case in rough], PENALTY)
    gains = np.array([case.iou**2 - case.guessed(guesses) ** 2 for case in cases])
    stakes = abs(gains) * [CAREFUL_WEIGHT if case.way == "careful" else 1 for case in cases]
    care = logistic(np.array([[*case.care_cues.values()] for case in cases]), gains > 0, stakes)
    return {"guesses": guesses, "care": dict(zip(cases[0].care_cues, care, strict=True))}


def main() -> None:
    rng, ious = np.random.default_rng(0), {}
    with arguments(__doc__, "--write") as args:
        files = sorted((args.data / "jobs").glob("*.json"))
        files += [args.data / "tasks" / f"{name}.json" for name in FOUR]
        sets = [[*cases(LabelledSet(f, args.data, args.cache, "default"), rng)] for f in files]
    numbers = rounded(fit([case for each in sets for case in each]))
    report(**numbers)
    if args.write:
        write_fitted(numbers)
    for held in sets:
        numbers = fit([case for each in sets if each is not held for case in each])
        for case in held:
            ious.setdefault(case.way, []).append(case.read(numbers))
    report(**{way: np.mean(values) for way, values in ious.items()})


if __name__ == "__main__":
    main()
