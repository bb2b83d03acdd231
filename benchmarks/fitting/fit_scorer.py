"""Fit the numbers in engine/fitted.json to labelled images.

python benchmarks/fitting/fit_scorer.py DATA [--method M] [--cache DIR] [OPTIONS]

Seeded objects of the fifteen jobs and the four ranking tasks are the examples. A logistic
regression over every descriptor's distance and every cue, with an intercept for each example, tells
the nodes that are a right hit from the others. A second one turns the distance into a probability.
Wrong nodes are drawn mostly from those that the present numbers like, so run it twice after a large
change.

--keep-cues  leaves the cues of wholeness as they are, and so keeps indexes valid
--write      puts the numbers into the package
--leave-out  also scores each job, as jobs.py does, by numbers that were fitted without it
"""

import json
import sys
from dataclasses import replace
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1]))  # benchmarks/, which holds common/

import jobs
import numpy as np
from common.console import data_parser, report
from common.scores import mean_scores
from common.sets import FOUR, list_files
from labelled_nodes import LabelledSet
from scipy.optimize import minimize
from scipy.special import expit, log_expit, logit

from napari_bpt_retrieval import Collection
from napari_bpt_retrieval.engine import fitted
from napari_bpt_retrieval.engine.index import IndexSettings
from napari_bpt_retrieval.engine.methods import fitted_learner, get_method
from napari_bpt_retrieval.engine.recipes import fitted_descriptors

TOTAL_WEIGHT = {"default": 18.0, "learned": 56.0}  # of the sliders; only ratios matter
LEAST_WEIGHT = 0.3  # log-odds, so that every slider starts above 0 and marks can raise it
CUE_PENALTY = 0.3  # strong, since what whole objects look like differs most between sets
THRESHOLDS = np.arange(0.1, 0.5, 0.02)  # the probabilities from which hits may count
FIRST_CUE = "fragment score"  # the unfitted prior, which the other cues only correct


def fit_weights(queries, kept_cues=None):
    """Return the log-odds that each term and each cue take from a node.

    With `kept_cues`, the cues' weights keep those ratios.
    """
    rows = [query.sample for query in queries]
    terms, cues, ious = (
        np.concatenate([getattr(r, n) for r in rows]) for n in ("terms", "cues", "ious")
    )
    counts = np.concatenate(
        [r.counts * query.weight for r, query in zip(rows, queries, strict=True)]
    )
    owner = np.repeat(np.arange(len(rows)), [len(r.ious) for r in rows])
    # A barely right mask is only half a success, since masks are judged at 0.75 too.
    wanted = np.where(ious >= 0.5, np.minimum(0.5 + 1.6 * (ious - 0.5), 1), 0)
    counts /= counts[ious >= 0.5].sum()
    is_free = np.equal(queries[0].cue_names, FIRST_CUE)
    if kept_cues is not None:
        cues, is_free = (cues @ kept_cues)[:, None].astype(np.float32), np.array([True])
    features = np.hstack([terms, cues])
    features -= np.average(features, 0, counts * wanted)
    penalty = np.append(np.zeros(terms.shape[1]), CUE_PENALTY * cues.var(axis=0) * ~is_free) + 1e-4
    spread = np.sqrt(len(rows))  # so that intercepts and weights are about as stiff

    def loss(values):
        weights, intercepts = np.split(values, [features.shape[1]])
        odds = spread * intercepts[owner] - features @ weights.astype(np.float32)
        errors = counts * (expit(odds) - wanted)
        value = counts @ ((1 - wanted) * odds - log_expit(odds)) + penalty @ weights**2 / 2
        slope = penalty * weights - errors.astype(np.float32) @ features
        return value, np.append(slope, spread * np.bincount(owner, errors))

    start = np.zeros(features.shape[1] + len(rows))
    bounds = [(LEAST_WEIGHT, None)] * terms.shape[1] + [(None, None)] * (
        len(start) - terms.shape[1]
    )
    found = minimize(
        loss, start, jac=True, bounds=bounds, method="L-BFGS-B", options={"maxiter": 150}
    )
    term_weights, cue_weights = np.split(found.x[: features.shape[1]], [terms.shape[1]])
    return term_weights, cue_weights if kept_cues is None else cue_weights * kept_cues


def logistic(features, right, counts):
    def loss(weights):
        odds = features @ weights
        value = counts @ ((1 - right) * odds - log_expit(odds))
        return value, (counts * (expit(odds) - right)) @ features

    return minimize(loss, np.zeros(features.shape[1]), jac=True, method="BFGS").x


def fit_calibration(rankings):
    """Fit (distances, rightness, query) to probabilities, and choose the one to count from."""
    features, right, counts = [], [], []
    for distances, is_right, query in rankings:
        features.append(np.column_stack([np.ones(len(distances)), distances]))
        right.append(is_right)
        counts.append(query.weight / (np.arange(len(distances)) + 10))  # each decade of rank alike
    level, slope = logistic(*map(np.concatenate, (features, right, counts)))

    def mean_f1(least):
        cutoff = (logit(least) - level) / slope
        return np.mean(
            [
                2
                * is_right[distances <= cutoff].sum()
                / (np.sum(distances <= cutoff) + q.n_objects)
                for distances, is_right, q in rankings
            ]
        )

    best = max(THRESHOLDS, key=mean_f1)
    return {"midpoint": -level / slope, "steepness": -slope, "counted_from": best}


def fit(sets, method, keep_cues=False):
    queries = [query for each in sets for query in each.queries]
    present = fitted.FITTED[method]
    kept = np.array(list(present["cues"].values())) if keep_cues else None
    term_weights, cue_weights = fit_weights(queries, kept)
    # Wholeness is 0 for the most whole of the right nodes, and 1 for a usual node.
    floor = np.percentile(
        np.concatenate([q.sample.cues[q.sample.ious >= 0.5] for q in queries]) @ cue_weights, 1
    )
    usual = np.mean([np.median(each.usual_cues @ cue_weights) for each in sets]) - floor
    if keep_cues:
        usual = cue_weights @ kept / (kept @ kept)
        floor = -present["cue offset"] * usual
    total = term_weights.sum() + usual
    weights = dict(zip(queries[0].term_names, term_weights, strict=True)) | {"wholeness": usual}
    numbers = {}
    if "contrast" in weights:
        weights["learned"] += (contrast := weights.pop("contrast"))
        numbers["contrast share"] = contrast / weights["learned"]

    def ranking(query):
        wholeness = np.maximum(query.pool.cues @ cue_weights - floor, 0)
        gained = term_weights * query.gains
        distances, right = query.rank(
            (query.pool.terms @ gained + wholeness) / (gained.sum() + usual)
        )
        return distances, right, query

    numbers["calibration"] = fit_calibration(list(map(ranking, queries)))
    return numbers | {
        "weights": {
            name: TOTAL_WEIGHT[method] * weight / total for name, weight in weights.items()
        },
        "cues": dict(zip(queries[0].cue_names, cue_weights / usual, strict=True)),
        "cue offset": -floor / usual,
    }


def rounded(value):
    return (
        {k: rounded(v) for k, v in value.items()}
        if isinstance(value, dict)
        else round(float(value), 3)
    )


def write_fitted(numbers):
    text = json.dumps(fitted.FITTED | numbers, indent=1)
    Path(fitted.__file__).with_suffix(".json").write_text(text + "\n", encoding="utf-8")


def score_left_out(held, sets, args):
    numbers = rounded(fit([each for each in sets if each is not held], args.method, args.keep_cues))
    method = replace(
        get_method(IndexSettings(args.method)),
        descriptors=fitted_descriptors(numbers),
        learner=fitted_learner(numbers),
    )
    if args.keep_cues:
        collection = Collection(replace(held.collection.index, recipe=method))
    else:
        collection = Collection.build(held.job.images, args.cache / f"{held.name}-left-out", method)
    return mean_scores([jobs.score_query(collection, held.truth, q) for q in held.job.queries()])


def main() -> None:
    args = data_parser(__doc__, "--keep-cues", "--write", "--leave-out").parse_args()
    files = list_files(args.data, "jobs") + list_files(args.data, "jobs-more")
    files += list_files(args.data, "tasks", FOUR)
    sets = [LabelledSet(file, args.data, args.cache, args.method) for file in files]
    numbers = fit(sets, args.method, args.keep_cues)
    report(**rounded(numbers))
    if args.write:
        write_fitted({args.method: rounded(numbers)})
    for held in sets[: -len(FOUR)] if args.leave_out else ():
        report(job=held.name, **score_left_out(held, sets, args))


if __name__ == "__main__":
    main()
