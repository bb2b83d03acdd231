"""Score roughly painted queries, as a share of the careful queries' mean mask AP.

python benchmarks/rough.py DATA [--method M] [--cache DIR]

A query that is refused scores 0. "exact" is the careful mask with exact_paint on.
"""

from collections import defaultdict

import numpy as np
from common.console import data_parser, report
from common.prompts import ROUGH_PAINTS
from common.scores import mask_ap, search_task
from common.sets import FOUR, read_jobs

from napari_bpt_retrieval import RetrievalError, SearchSettings


def main() -> None:
    means = defaultdict(list)
    args = data_parser(__doc__).parse_args()
    for task in read_jobs(args.data, "tasks", (*FOUR, "nuclei")):
        collection, scores = task.collection(args.cache, args.method), defaultdict(list)
        for query in task.queries():
            image, mask = collection.query_image(query.file), query.painted > 0
            paints = {"careful": mask, "exact": mask}
            paints |= {name: paint(mask) for name, paint in ROUGH_PAINTS.items()}
            as_painted = np.array_equal(image.readings(query.painted)[0], query.painted)
            for name, paint in paints.items():
                if name == "exact" and as_painted:
                    scores[name].append(scores["careful"][-1])
                    continue
                settings = SearchSettings(exact_paint=name == "exact")
                try:
                    hits = search_task(
                        task, collection, image, paint.astype("u1"), settings=settings
                    )
                    scores[name].append(mask_ap(task, hits, query))
                except RetrievalError:
                    scores[name].append(0.0)
        for name, values in scores.items():
            means[name].append(np.mean(values))
        report(task=task.name, **{name: values[-1] for name, values in means.items()})
    report(**{name: np.mean(values) / np.mean(means["careful"]) for name, values in means.items()})


if __name__ == "__main__":
    main()
