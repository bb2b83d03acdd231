"""Score the whole job: from one example to every such object in a folder, with masks and a count.

    python benchmarks/jobs.py benchmarks/lists/jobs/*.json --data DATA [--method M]
        [--click] [--classes] [--rounds 3] [--cache DIR]

--click makes the example one click, and not a careful mask.

It uses the public API alone, with default settings. The example's own image is never scored. A hit
is right when it has an IoU of 0.5 with an object of the example's class that no better hit took.

ap50, ap75   average precision of the ranking from one example, at an IoU of 0.5 and of 0.75
f1_0         F1 of `results.found()`, the hits that the product counts, with no marks
f1_N         the same after N verdicts, ten a round, on the hits of `results.questions(10)`
best_0       F1 at the best possible cut of the first ranking: what a perfect cut-off would give
count_0, _N  the counts' error: the sum over images of |found - true|, over the true total
trust_N      how far the found hits' mean `probability` is from the share of them that are right

With --classes, a job of several classes is searched once, with one example of each and ten verdicts
a round for each. f1_0 and f1_N are then means over the classes, and no example's image is scored.
"""

from collections import Counter

import numpy as np
from common.console import job_parser, report
from common.scores import mean_scores, right_hits
from common.sets import Job
from common.users import ASKED, questions
from scipy import ndimage


def middle_of(mask):
    click = np.zeros_like(mask)
    click.flat[
        ndimage.distance_transform_edt(np.pad(mask, 1))[(slice(1, -1),) * mask.ndim].argmax()
    ] = 1
    return click


def score_query(collection, truth, query, rounds=3, click=False):
    own, file, paint, [kind] = query
    counts = truth.counts(kind, own)
    total = counts.total()
    top = min(2 * truth.counts(kind, None).total() + 50, 6000)
    results = collection.search(file, middle_of(paint) if click else paint, top=top)

    def others(hits):
        return [hit for hit in hits if hit.path.as_posix() != own]

    matches, scores = [truth.match(hit, kind) for hit in others(results)], {}
    ranks = np.arange(1, len(matches) + 1)
    for name, threshold in (("ap75", 0.75), ("ap50", 0.5)):
        right = right_hits(matches, threshold)
        scores[name] = (right * right.cumsum() / ranks).sum() / total
    scores["best_0"] = (2 * right.cumsum() / (ranks + total)).max(initial=0)
    for done in range(rounds + 1):
        if done in (0, rounds):
            hits = others(results.found())
            right = right_hits([truth.match(hit, kind) for hit in hits], 0.5)
            got = Counter(hit.path.as_posix() for hit in hits)
            scores[f"f1_{done * ASKED}"] = 2 * right.sum() / (len(hits) + total)
            scores[f"count_{done * ASKED}"] = ((got - counts) + (counts - got)).total() / total
        if done < rounds:
            asked = questions(results, own)
            right = [truth.match(hit, kind)[0] >= 0.5 for hit in asked]
            results = results.refine(
                accepted=[hit for hit, ok in zip(asked, right, strict=True) if ok],
                rejected=[hit for hit, ok in zip(asked, right, strict=True) if not ok],
            )
    if hits:
        share = right_hits([truth.match(hit, kind) for hit in hits], 0.5).mean()
        scores[f"trust_{rounds * ASKED}"] = abs(np.mean([hit.probability for hit in hits]) - share)
    return scores


def score_classes(collection, truth, queries, rounds):
    examples = {}
    for query in queries:
        examples.setdefault(query.kinds[0], query)
    names = {kind: " ".join(kind) for kind in examples}
    owns = {query.own for query in examples.values()}
    results = collection.search_classes(
        {names[kind]: [(query.file, query.painted)] for kind, query in examples.items()}
    )
    scores = {}
    for done in range(rounds + 1):
        if done in (0, rounds):
            hits, each = [hit for hit in results.found() if hit.path.as_posix() not in owns], []
            for kind, name in names.items():
                matches = [truth.match(hit, kind) for hit in hits if hit.class_name == name]
                total = sum(
                    count for image, count in truth.counts(kind, None).items() if image not in owns
                )
                each += (
                    [2 * right_hits(matches, 0.5).sum() / (len(matches) + total)] if total else []
                )
            scores[f"f1_{done * ASKED}"] = np.mean(each)
        if done < rounds:
            marks = []
            for hit in results.questions(ASKED * len(names)):
                iou, name = max((truth.match(hit, kind)[0], name) for kind, name in names.items())
                marks.append(hit.mark(1, class_name=name) if iou >= 0.5 else hit.mark(-1))
            results = results.refine(marks=marks)
    return scores


def main():
    parser = job_parser(__doc__, "--click", "--classes")
    parser.add_argument("--rounds", type=int, default=3)
    args = parser.parse_args()
    for job in (Job(file, args.data) for file in args.jobs):
        collection = job.collection(args.cache, args.method)
        if args.classes:
            scores = [score_classes(collection, job.truth, job.queries(), args.rounds)]
        else:
            scores = [
                score_query(collection, job.truth, query, args.rounds, args.click)
                for query in job.queries(args.queries)
            ]
        report(job=job.name, method=args.method, **dict(sorted(mean_scores(scores).items())))


if __name__ == "__main__":
    main()
