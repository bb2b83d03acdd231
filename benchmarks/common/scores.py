"""Which hits are right, and the average precision of a ranking."""

import numpy as np

RIGHT = 0.5  # IoU
ALL_HITS = 1500  # how many are ranked where a task asks for all objects


def right_hits(matches, threshold):
    taken, right = set(), []
    for iou, thing in matches:
        right.append(iou >= threshold and thing not in taken)
        if right[-1]:
            taken.add(thing)
    return np.array(right, dtype=bool)


def average_precision(right, total):
    right = np.asarray(right, dtype=bool)
    return float((right * right.cumsum() / np.arange(1, right.size + 1)).sum() / total)


def score_one(results, truth, kinds, skip):
    relevant = {name for name in truth.labels if name not in skip and truth.holds(name, kinds)}
    if not relevant:
        return None
    hits = [hit for hit in results if str(hit.path) not in skip]
    if len({str(hit.path) for hit in hits}) < len(hits):
        raise ValueError("per_image=1 returned two hits in one image")
    ious = np.array([truth.overlap(hit, kinds)[0] for hit in hits])
    return {
        "mask_ap": average_precision(ious >= RIGHT, len(relevant)),
        "image_ap": average_precision([str(hit.path) in relevant for hit in hits], len(relevant)),
        "iou": float(ious.sum() / len(relevant)),
    }


def score_all(results, truth, kinds, own):
    found, right = set(), []
    for hit in [hit for hit in results if str(hit.path) != own][:ALL_HITS]:
        iou, labels = truth.overlap(hit, kinds)
        right.append(iou >= RIGHT and (str(hit.path), labels) not in found)
        if right[-1]:
            found.add((str(hit.path), labels))
    total = truth.counts(kinds[0], own).total()
    return {"mask_ap": average_precision(right, total)}


def search_task(task, collection, image, labels, **options):
    """Search for as many hits as `mask_ap` scores."""
    if task.finds_all:
        return collection.search(image, labels, top=2 * ALL_HITS, **options)
    return collection.search(image, labels, len(task.names), 1, **options)


def mask_ap(task, hits, query):
    if task.finds_all:
        return score_all(hits, task.truth, query.kinds, query.own)["mask_ap"]
    return score_one(hits, task.truth, query.kinds, {query.own})["mask_ap"]


def mean_scores(scores):
    """Average each figure over the dictionaries that have it."""
    names = dict.fromkeys(name for each in scores for name in each)
    return {name: np.mean([each[name] for each in scores if name in each]) for name in names}
