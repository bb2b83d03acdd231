"""Score retrieval quality on public images with ground-truth masks.

    python benchmarks/quality.py benchmarks/lists/tasks/*.json --data DATA [--method M] [--feedback]

It uses only the public API, with default search settings. The query's own
image never counts. An image is relevant when it holds every kind of thing in the query.

mask_ap   average precision; a hit is right when its masks overlap objects of the query's
          kinds with a mean IoU of 0.5 or more. "find: one" ranks each image's best hit;
          "find: all" ranks 1,500 hits, and each object can be found once.
image_ap  average precision of the images alone, whatever the masks.
iou       mean IoU of the best hit in each relevant image.
before, after (--feedback)
          mask_ap on the remaining images, before and after the first ten hits are
          accepted or rejected by the ground truth. A query with no relevant image left
          drops out, so compare these within one run only.
"""

import imageio.v3 as iio
from common.console import job_parser, report
from common.scores import RIGHT, mean_scores, score_all, score_one, search_task
from common.sets import Job

MARKED = 10


def score_feedback(results, truth, kinds, own):
    marked = [hit for hit in results if str(hit.path) != own][:MARKED]
    right = [truth.overlap(hit, kinds)[0] >= RIGHT for hit in marked]
    skip = {own, *(str(hit.path) for hit in marked)}
    before = score_one(results, truth, kinds, skip)
    if before is None:
        return {}
    refined = results.refine(
        accepted=[hit for hit, ok in zip(marked, right, strict=True) if ok],
        rejected=[hit for hit, ok in zip(marked, right, strict=True) if not ok],
    )
    return {"before": before["mask_ap"], "after": score_one(refined, truth, kinds, skip)["mask_ap"]}


def score_query(task, collection, query, feedback):
    results = search_task(task, collection, iio.imread(query.file), query.painted)
    if task.finds_all:
        return score_all(results, task.truth, query.kinds, query.own)
    scores = score_one(results, task.truth, query.kinds, {query.own})
    if scores is None:
        raise ValueError(f"no other image can answer the query in {query.own}")
    if feedback:
        scores |= score_feedback(results, task.truth, query.kinds, query.own)
    return scores


def run(task, cache, method, feedback=False, most=None):
    collection = task.collection(cache, method)
    scores = [score_query(task, collection, query, feedback) for query in task.queries(most)]
    refined = sum("after" in each for each in scores)
    return mean_scores(scores) | ({"feedback_queries": refined} if refined else {})


def main():
    parser = job_parser(__doc__, "--feedback")
    parser.set_defaults(method="default")
    args = parser.parse_args()
    for task in (Job(file, args.data) for file in args.jobs):
        figures = run(task, args.cache, args.method, args.feedback, args.queries)
        report(task=task.name, method=args.method, **figures)


if __name__ == "__main__":
    main()
