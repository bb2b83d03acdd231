"""A small collection of plain objects whose masks are known."""

import time

import imageio.v3 as iio
import numpy as np
from helpers import iou

from napari_bpt_retrieval.plugin.model import (
    review,
)
from napari_bpt_retrieval.plugin.model.state import State, Step

SHAPE = (120, 160)
RED, BLUE, GREEN = (220, 40, 30), (30, 60, 220), (40, 180, 60)
#: Each image's red discs, as (row, column, radius).
DISCS = {
    "a.png": [(40, 40, 16)],
    "b.png": [(36, 120, 15), (88, 40, 17)],
    "c.png": [(84, 70, 16)],
    "d.png": [],
    "sub/e.png": [(32, 80, 18), (86, 30, 14)],
}
DISC_COUNT = sum(map(len, DISCS.values()))
QUERY_DISC = (44, 50, 16)
#: Every image has a blue square and a green bar here.
SQUARE = np.s_[76:104, 116:144]
BAR = np.s_[4:14, 4:44]


def disc(row, column, radius, shape=SHAPE):
    rows, columns = np.indices(shape)
    return (rows - row) ** 2 + (columns - column) ** 2 <= radius**2


def square():
    mask = np.zeros(SHAPE, bool)
    mask[SQUARE] = True
    return mask


def photo(discs, seed=0):
    image = np.full((*SHAPE, 3), 150.0)
    image[SQUARE], image[BAR] = BLUE, GREEN
    for each in discs:
        image[disc(*each)] = RED
    return (image + np.random.default_rng(seed).normal(0, 2, image.shape)).astype(np.uint8)


def query_photo():
    return photo([QUERY_DISC], seed=99)


def fluorescence(discs, seed=0):
    """Two channels: the discs in the first, the square in the second."""
    image = np.random.default_rng(seed).normal(1000, 20, (2, *SHAPE))
    image[1][SQUARE] += 3000
    for each in discs:
        image[0][disc(*each)] += 2000
    return image.astype(np.uint16)


def write_photos(folder):
    for seed, (name, discs) in enumerate(DISCS.items()):
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        iio.imwrite(folder / name, photo(discs, seed))
    return folder


def is_disc(hit):
    return any(iou(hit.mask(), disc(*each)) > 0.85 for each in DISCS[hit.path.as_posix()])


def settle(session):
    """Deliver replies until no work is left, as the dock's timer does."""
    deadline = time.monotonic() + 300
    while session.scheduler.busy:
        assert time.monotonic() < deadline, "the background work never ended"
        session.scheduler.deliver(wait=0.05)


def count_discs(session):
    """Set the cut-off between the discs and all else, whatever the distances are."""
    hits = session.state.results.rerun(top=DISC_COUNT + 1, cutoff=None)
    session.do(State.with_spec, cutoff=(hits[-2].distance + hits[-1].distance) / 2)
    settle(session)


def ranked(session):
    """Wait for the search, and list its hits."""
    settle(session)
    session.do(review.go_to, Step.RANKING)
    settle(session)
    return session.state.rows


def marks(session):
    return list(session.state.corrections.marks.values())


def add_marks(state, new):
    return state.correct(state.corrections.change(new), "marking")


def examples(session):
    return tuple(reading.example for reading in session.state.query.readings)


def errors(session):
    return [notice.text for notice in session.state.notices.values() if notice.is_error]
