"""Time each call that a user makes, at a usual size and at ten times that.

    python benchmarks/scaling.py [images objects slices marks checks classes]

The images are drawn nuclei. Each line gives the processor's seconds at the two sizes. No call
should take much more than ten times as long for ten times the work.
"""

import gc
import time
from pathlib import Path
from typing import NamedTuple

from common.console import argument_parser, scratch_folder
from common.speed_inputs import make_fields, make_stack

from napari_bpt_retrieval import Collection, load_search, warm_up


class Job(NamedTuple):
    images: int = 100
    in_a_row: int = 12  # nuclei
    slices: int = 0
    marks: int = 30
    checks: int = 5
    classes: int = 1


SIZES = {
    "images": (Job(), Job(images=1000)),
    "objects": (Job(images=10), Job(images=10, in_a_row=38)),
    "slices": (Job(slices=20, marks=10), Job(slices=200, marks=10)),
    "marks": (Job(marks=350), Job(marks=3500)),
    "checks": (Job(checks=10), Job(checks=100)),
    "classes": (Job(classes=2), Job(classes=20)),
}


def time_job(job: Job, work: Path) -> dict[str, float]:
    """Go through one job as a user would, and return the seconds of each call."""
    times = {}
    gc.collect()  # or some call is charged for clearing up the job before

    def timed(what, call, *arguments):
        start = time.process_time()
        result = call(*arguments)
        times[what] = time.process_time() - start
        return result

    if job.slices:
        first, labels = make_stack(work / "images", job.slices)
    else:
        (first, *_), labels = make_fields(work / "images", job.images, job.in_a_row)
    timed("build", lambda: Collection.build(first.parent, workers=1))
    collection = timed("open", Collection.open, first.parent)
    classes = {f"kind {n}": [(first, labels == labels.max() - n)] for n in range(job.classes)}
    results = timed("search", collection.search_classes, classes)
    found = timed("found", results.found)
    timed("masks", lambda: [hit.drawn for hit in found])
    timed("questions", results.questions)

    hits = list(found)[:: len(found) // (job.marks + 1)]
    results = timed("refine, all marks", results.refine, hits[: job.marks])
    results = timed("refine, one more", results.refine, [hits[job.marks]])
    timed("questions after marks", results.questions)
    timed("found after marks", results.found)
    mender = timed("mender", results.mender, hits[-1].image)
    mend = timed("mend", mender.join, *[hit for hit in found if hit.image == hits[-1].image][:2])
    timed("mended", results.mended, mend)

    for _ in range(job.checks):
        frame = timed("next_frame", results.next_frame)
        results = timed("check", results.check, frame)
    timed("found after checks", results.found)
    timed("estimate", results.estimate)
    timed("counts", results.counts)
    timed("export of labels", results.export, work / "labels", ["labels"])
    timed("export of tables", results.export, work / "tables", ["csv"])
    timed("save", results.save, work / "job.bptsearch")
    saved = timed("load_search", load_search, work / "job.bptsearch")
    timed("run the saved search", Collection.open(first.parent).run, saved)
    return times


def main() -> None:
    parser = argument_parser(__doc__)
    parser.add_argument("sizes", nargs="*", default=list(SIZES), help="what to have more of")
    names = parser.parse_args().sizes
    warm_up()
    time_job(Job(images=3), scratch_folder())  # so that no call is charged for an import
    for name in names:
        usual, tenfold = (time_job(job, scratch_folder()) for job in SIZES[name])
        print(f"\n{name:<28}{'usual':>8}{'tenfold':>9}")
        for call in usual:
            print(f"  {call:<26}{usual[call]:>8.2f}{tenfold[call]:>9.2f}", flush=True)


if __name__ == "__main__":
    main()
