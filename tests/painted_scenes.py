"""Small scenes with known objects, for tests that index and search files."""

import numpy as np
from image_files import disc

SHAPE = (96, 128)
ORANGE, BLUE, GROUND = (235, 130, 30), (40, 70, 200), (70, 110, 70)
#: Where the disc and the square are, in each of four scenes.
PLACES = [((30, 30), (62, 84)), ((64, 36), (26, 96)), ((34, 94), (68, 30)), ((66, 90), (28, 40))]


def objects(number):
    """Scene `number` as labels: 1 is a disc and 2 a square."""
    centre, (row, column) = PLACES[number]
    labels = disc(SHAPE, centre, 14 + number).astype(np.uint8)
    labels[row - 12 : row + 12, column - 12 : column + 12] = 2
    return labels


def scene(number, values=(GROUND, ORANGE, BLUE), dtype=np.uint8, grain=3):
    """The scene with these values for the ground, the disc and the square, and a little noise."""
    clean = np.array(values, float)[objects(number)]
    return (clean + np.random.default_rng(number).normal(0, grain, clean.shape)).astype(dtype)
