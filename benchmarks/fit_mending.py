"""Fit the weights with which a mender chooses among the outlines under a click or in a box.

    python benchmarks/fit_mending.py DATA [JOB ...] [--method M] [--cases 30] [--cache DIR]

It takes the cases of mending.py, prints each job's share of mended cases with that job left out of
the fit, and writes the weights of all jobs into the package. With `--method learned` it fits the
weights that go with SAM; the cases are still the default method's, which are quicker to find.
"""

import json
import tempfile
from pathlib import Path

import numpy as np
from mending import MENDED, Case, Job, arguments, boxed
from scipy.optimize import minimize
from scipy.special import logsumexp

from napari_bpt_retrieval import RetrievalError
from napari_bpt_retrieval.engine.images.display import network_view
from napari_bpt_retrieval.engine.mending import choosing, outliner
from napari_bpt_retrieval.engine.models import Sam

PENALTY = 0.004  # on the squared weights of standardised cues
SHARPNESS = 15  # how much more an outline with a better IoU counts, as a log


class Recorder(outliner.Outliner):
    """Ends a mend as soon as its options are known."""

    def objects_at(self, *given):
        masks, cues = self.object_options(*given)
        raise Recorded([masks], cues)

    def objects_in(self, *given):
        masks, cues = self.box_options(*given)
        raise Recorded([masks], cues)

    def parts(self, *given):
        *masks, cues = self.part_options(*given)
        raise Recorded(masks, cues)


class Recorded(Exception):
    """The masks for each click, and their cues."""


def options_of(case: Case, sam: Sam | None) -> tuple[dict[str, np.ndarray], np.ndarray]:
    """Return the cues of a case's options, and each option's lowest IoU with the objects."""
    opened = case.results.mender((case.image, ()), [])
    analysis, corners = opened._analysis, np.array([each.box for each in case.objects])
    view = analysis.view((*corners[:, :2].min(axis=0), *corners[:, 2:].max(axis=0)))
    picture = opened._image.picture(view.grid.window, view.grid.shape)
    rgb = network_view(picture, case.results.index_snapshot.space) if sam else None
    analysis.view = lambda _: view._replace(outliner=Recorder(view.outliner.scene, sam, rgb))
    try:
        case.mend(opened)
    except Recorded as recorded:
        masks, cues = recorded.args
    except RetrievalError:  # such as a box of one pixel
        return {}, np.zeros(0)
    truths = [view.reduced([each]) for each in case.objects]
    ious = [[mask.iou(truth) for mask in side] for side, truth in zip(masks, truths, strict=True)]
    lowest = np.minimum.outer(*ious) if case.merged else np.array(ious[0])
    return {name: values.ravel() for name, values in cues.items()}, lowest.ravel()


def fitted(samples: list[tuple[np.ndarray, np.ndarray]]) -> np.ndarray:
    """Return the weights under which a softmax puts most on the best outlines."""
    samples = [(cues, ious) for cues, ious in samples if ious.max() >= MENDED - 0.1]
    scale = np.concatenate([cues - cues.mean(axis=0) for cues, _ in samples]).std(axis=0) + 1e-6

    def loss(weights: np.ndarray) -> tuple[float, np.ndarray]:
        total, slope = 0.0, np.zeros_like(weights)
        for cues, ious in samples:
            scores = cues @ (weights / scale)
            good = scores + SHARPNESS * (ious - ious.max())
            total += logsumexp(scores) - logsumexp(good)
            slope += (
                (np.exp(scores - logsumexp(scores)) - np.exp(good - logsumexp(good))) @ cues / scale
            )
        count = len(samples)
        return total / count + PENALTY * weights @ weights, slope / count + 2 * PENALTY * weights

    return minimize(loss, np.zeros(len(scale)), jac=True, method="L-BFGS-B", tol=1e-5).x / scale


def fit(task: str, by_job: dict[str, list]) -> dict[str, float]:
    names = list(next(cues for each in by_job.values() for cues, _ in each if cues))
    samples = {
        job: [
            (np.column_stack([cues[name] for name in names]), ious) for cues, ious in each if cues
        ]
        for job, each in by_job.items()
    }
    totals = np.zeros(3, int)
    for job, own in samples.items():
        weights = fitted([each for other in samples if other != job for each in samples[other]])
        chosen = sum(ious[(cues @ weights).argmax()] >= MENDED for cues, ious in own)
        counts = chosen, sum(ious.max() >= MENDED for _, ious in own), len(by_job[job])
        print(f"{task:15} {job:10} mended {counts[0]:3}, at best {counts[1]:3}, of {counts[2]:3}")
        totals += counts
    mended, at_best = totals[:2] / totals[2]
    print(f"{task:15} {'all':10} mended {mended:.1%}, at best {at_best:.1%}")
    weights = fitted([each for own in samples.values() for each in own])
    return {name: round(w, 3) for name, w in zip(names, weights.tolist(), strict=True) if w}


def main() -> None:
    chosen, recorded = arguments(__doc__), {"add": {}, "split": {}, "box": {}}
    sam = Sam(Sam.default_name) if chosen.method == "learned" else None
    with tempfile.TemporaryDirectory() as scratch:
        for name in chosen.jobs:
            cases = Job(chosen.data, name).cases(
                "default", chosen.cache or Path(scratch), chosen.cases
            )
            for by_job, own in zip(recorded.values(), (*cases, boxed(cases[0])), strict=True):
                by_job[name] = [options_of(case, sam) for case in own]
    file = Path(choosing.__file__).with_name(choosing.WEIGHTS_FILE)
    weights = json.loads(file.read_text(encoding="utf-8"))
    for task, by_job in recorded.items():
        weights[task + " with SAM" * bool(sam)] = fit(task, by_job)
    file.write_text(json.dumps(weights, indent=1) + "\n", encoding="utf-8")


if __name__ == "__main__":
    main()
