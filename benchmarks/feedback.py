"""Compare three rules of feedback, over three rounds of ten marks.

python benchmarks/feedback.py DATA [--method M] [--cache DIR]

Each round marks the best ten unmarked hits by the ground truth. Marked hits keep their place at
the top, in the order in which they were seen, and the rest is ranked anew; the score is the mask
AP of that whole list, so rounds and rules can be compared. Every second query is asked.

ours      Results.refine
eq_6_13   weights from the accepted hits by Eq. 6.13; the query stays
rocchio   each vector descriptor's query becomes 2·mean(accepted) - mean(rejected); weights stay
"""

from collections import defaultdict
from unittest import mock

import numpy as np
from judged import FOUR, Task, arguments, report
from quality import MARKED, RIGHT

from napari_bpt_retrieval import SearchSettings
from napari_bpt_retrieval.engine.descriptors import distinctness, vector
from napari_bpt_retrieval.engine.search.scoring.classic import inverse_square_weights

ROUNDS = 3


def ours(first, latest, marks):
    return latest.refine(marks=marks)


def equation_6_13(first, latest, marks):
    accepted = first.hits_for(marks)
    weights = {k: w for k, w in first.settings.weights_for(1, first.method).items() if w}
    matches = [match for hit in accepted for match in hit.regions if not match.missing]
    if not matches:
        return first
    distances = np.array([[match.terms[k] / w for k, w in weights.items()] for match in matches])
    learned = dict(zip(weights, inverse_square_weights(distances), strict=True))
    return first.rerun(settings=SearchSettings(weights=learned))


def rocchio(first, latest, marks):
    def moved(example, rows, grades):
        liked = np.vstack([example, rows[grades > 0]]).mean(axis=0)
        return (2 * liked - rows[grades < 0].mean(axis=0) if (grades < 0).any() else liked), 1.0

    with mock.patch.object(vector, "learn", moved), mock.patch.object(distinctness, "learn", moved):
        return first.rerun(marks=tuple(marks))


def rounds(task, query, first, rule):
    """Yield the mask AP after each round."""
    seen, marks, results = {}, [], first

    def unseen():
        return [hit for hit in results if str(hit.path) not in {query.own, *seen}]

    for _ in range(ROUNDS):
        for hit in unseen()[:MARKED]:
            seen[str(hit.path)] = hit
            marks.append(hit.mark(1 if task.truth.overlap(hit, query.kinds)[0] >= RIGHT else -1))
        results = rule(first, results, marks)
        yield task.mask_ap([*seen.values(), *unseen()], query)


def main() -> None:
    scores = defaultdict(lambda: defaultdict(list))
    with arguments(__doc__) as args:
        for task in (Task(args.data, name) for name in FOUR):
            collection = task.collection(args.cache, args.method)
            for query in list(task.queries())[::2]:
                first = task.search(collection, query.file, query.painted)
                start = task.mask_ap(first, query)
                for rule in (ours, equation_6_13, rocchio):
                    scores[rule][task.name].append([start, *rounds(task, query, first, rule)])
    for rule, by_task in scores.items():
        means = np.mean([np.mean(each, axis=0) for each in by_task.values()], axis=0)
        report(rule=rule.__name__, **{f"round_{n}": mean for n, mean in enumerate(means)})


if __name__ == "__main__":
    main()
