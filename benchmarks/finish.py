"""Score what a user's corrections buy, and whether the error bar is honest.

    python benchmarks/finish.py benchmarks/lists/jobs*/*.json --data DATA [--method M]
        [--train] [--habits] [--queries N] [--cache DIR]

It uses the public API alone, with default settings. Examples and corrections are the set's own
masks. Each example gets 30 verdicts, as in jobs.py. Then the user checks the frames of
`results.next_frame()`, up to 100 objects or half of all there are. A frame costs at least three
objects, and one that would overrun the budget by 30% ends the checking.

Only what lies outside the checked frames is scored. In a stack a frame is part of one slice, and
all volumes are scored. Where a set has parts/, a hit is right only if each of its parts is.

f1_30        F1 before any frame is checked
f1           F1 after the checks and, with --train, after `results.train()`; f1_75 at an IoU of 0.75
count        the counts' error then: the sum over images of |found - true|, over the true total
kept         the share of flat frames that still hold exactly the objects that were given
covered      the share of examples for which the interval of `results.estimate()` holds the total
width        half of that interval, over the true total

With --habits no frame is checked. Each habit's figure is the change of F1 in the images that it did
not touch, and `harmed` is the share of all cases that lose more than 0.05.

reject       with no marks, reject the first three wrong hits that are counted
accept       with no marks, accept the right hits of one image
add          after the verdicts, add three missed objects in one image
proofread    after the verdicts, reject up to ten wrong hits in one image, and add up to ten misses
slips        give the 30 verdicts with every tenth one wrong, against giving them right
"""

from pathlib import Path

import numpy as np
from common.console import job_parser, report
from common.scores import mean_scores
from common.sets import Job
from common.users import check_frames, lies_in, outside_of, users_of

HARM = 0.05


def score_checking(collection, user, train):
    before = user.answer(user.search(collection))
    results, frames = check_frames(before, user)
    if train:
        results = results.train()
    found = list(results.found())
    scores = {
        "f1_30": user.score(*outside_of(frames, user, before.found()))["f1"],
        **user.score(*outside_of(frames, user, found)),
    }
    if frames:
        inside = [
            ([user.match(hit) for hit in found if lies_in(frame, hit)], given)
            for frame, given in frames
        ]
        scores["kept"] = np.mean(
            [
                len(got) == len(given) and {t for iou, t in got if iou > 0.9} == given
                for got, given in inside
            ]
        )
    [[low, high]] = results.estimate()[["low", "high"]].to_numpy(float)
    total = len(user.things)
    return scores | {"covered": low <= total <= high, "width": (high - low) / 2 / total}


def score_habits(collection, user):
    fresh = user.search(collection)
    taught = user.answer(fresh)
    images = sorted({name for name, _ in user.things} - {user.own})
    image = images[user.example % len(images)]
    things = [thing for thing in user.things if thing[0] == image]

    def in_image(results):
        return user.corrections(
            [hit for hit in results.found() if hit.path.as_posix() == image], things
        )

    def change(before, after, touched):
        rest = [thing for thing in user.things if thing[0] not in touched]
        old, new = (
            [hit for hit in each.found() if hit.path.as_posix() not in touched]
            for each in (before, after)
        )
        return user.score(new, rest)["f1"] - user.score(old, rest)["f1"]

    _, wrong, missed = in_image(taught)
    missed = [missed[n] for n in np.random.default_rng(0).permutation(len(missed))]
    habits = {
        "reject": (fresh, user.corrections(list(fresh.found()), [])[1][:3]),
        "accept": (fresh, in_image(fresh)[0]),
        "add": (taught, missed[:3]),
        "proofread": (taught, wrong[:10] + missed[:10]),
    }
    scores = {
        name: change(
            before,
            before.refine(marks=marks),
            {user.own, *(Path(mark.path).as_posix() for mark in marks)},
        )
        for name, (before, marks) in habits.items()
        if marks
    }
    scores["slips"] = change(taught, user.answer(fresh, slips=True), {user.own})
    return scores | {"harmed": np.mean([each < -HARM for each in scores.values()])}


def main():
    args = job_parser(__doc__, "--train", "--habits").parse_args()
    for job in (Job(file, args.data) for file in args.jobs):
        collection = job.collection(args.cache, args.method)
        scores = [
            score_habits(collection, user)
            if args.habits
            else score_checking(collection, user, args.train)
            for user in users_of(job, args.queries)
        ]
        report(job=job.name, method=args.method, **mean_scores(scores))


if __name__ == "__main__":
    main()
