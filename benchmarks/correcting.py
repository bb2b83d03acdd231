"""Time a verdict after many marks, and a check, against a plain count of the same collection.

    python benchmarks/correcting.py FOLDER [--images 1000] [--marks 3500]

FOLDER is filled with drawn fields of 144 nuclei, and indexed.
"""

import statistics
import time
from pathlib import Path

from common.console import argument_parser
from common.speed_inputs import make_fields

from napari_bpt_retrieval import Collection


def timed(call, *arguments):
    start = time.perf_counter()
    return call(*arguments), time.perf_counter() - start


def check_and_draw(results, frame):
    results = results.check(frame)
    return results, results.next_frame()


def main():
    parser = argument_parser(__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--images", type=int, default=1000)
    parser.add_argument("--marks", type=int, default=3500)
    args = parser.parse_args()
    files, labels = make_fields(args.folder, args.images)
    example = labels == labels.max()
    fresh = Collection.build(args.folder, method="default").search(files[0], example)
    found, plain = timed(fresh.found)
    print(f"a plain count of {len(found)} objects: {plain:.2f} s")
    times = {"verdict": [], "check and next frame": [], "count after a check": []}

    hits = list(found)[:: len(found) // (args.marks + 5)]
    results = fresh.refine(hits[: args.marks])
    for hit in hits[args.marks :][:5]:
        results, seconds = timed(results.refine, [hit])
        times["verdict"].append(seconds)

    results, frame = fresh, fresh.next_frame()
    for _ in range(5):
        (results, frame), seconds = timed(check_and_draw, results, frame)
        times["check and next frame"].append(seconds)
        times["count after a check"].append(timed(results.found)[1])
    for name, own in times.items():
        seconds = statistics.median(own)
        print(f"{name}: {seconds:.2f} s, {seconds / plain:.2f} of a plain count")


if __name__ == "__main__":
    main()
