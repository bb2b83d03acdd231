"""Small separable filters on (channels, rows, columns) float32 images."""

import numpy as np

from napari_bpt_retrieval.engine.arrays import Floats
from napari_bpt_retrieval.engine.kernels import kernel


def smooth(image: Floats, passes: int = 1) -> Floats:
    """Apply the (1, 2, 1) / 4 filter along rows and columns; each pass adds 1/2 to σ²."""
    smoothed = np.array(image, order="C")
    for plane in smoothed:
        _smooth_in_place(plane, passes)
    return smoothed


def gradient_magnitude(image: Floats, passes: int) -> Floats:
    """Return the length of the smoothed image's gradient over all channels: (rows, columns)."""
    # One plane is reused, because fresh memory costs as much as the filters do.
    squares, plane = np.zeros(image.shape[1:], np.float32), np.empty(image.shape[1:], np.float32)
    for channel in image:
        plane[...] = channel
        _smooth_in_place(plane, passes)
        _add_squared_gradient(plane, squares)
    return np.sqrt(squares, out=squares)


@kernel
def _smooth_in_place(plane: Floats, passes: int) -> None:
    n_rows, n_columns = plane.shape
    line, above = np.empty(n_columns + 2, np.float32), np.empty(n_columns, np.float32)
    for _ in range(passes):
        for x in range(n_columns):
            above[x] = plane[0, x]
        for row in range(n_rows):
            here, below = plane[row], plane[min(row + 1, n_rows - 1)]
            for x in range(n_columns):
                line[x + 1] = (above[x] + below[x]) + (here[x] + here[x])
                above[x] = here[x]
            line[0], line[n_columns + 1] = line[1], line[n_columns]
            for x in range(n_columns):
                total = (line[x] + line[x + 2]) + (line[x + 1] + line[x + 1])
                here[x] = total * np.float32(1 / 16)


@kernel
def _add_squared_gradient(plane: Floats, squares: Floats) -> None:
    n_rows, n_columns = plane.shape
    quarter, last = np.float32(0.25), n_columns - 1
    for row in range(n_rows):
        above, here = plane[max(row - 1, 0)], plane[row]
        below, target = plane[min(row + 1, n_rows - 1)], squares[row]
        for x in range(n_columns):
            step = below[x] - above[x]
            target[x] += quarter * step * step
        for x in range(n_columns - 2):
            step = here[x + 2] - here[x]
            target[x + 1] += quarter * step * step
        target[0] += quarter * (here[min(1, last)] - here[0]) ** 2
        target[last] += quarter * (here[last] - here[max(last - 1, 0)]) ** 2


def texture_maps(channel: Floats, n_levels: int) -> list[Floats]:
    """Measure one channel's local structure on a pyramid; map n has cells of 2**n pixels.

    Each map holds the square roots of the gradient, of the bright and of the dark spot
    response, and how much neighbouring gradients agree in direction (0 to 1).
    """
    maps = []
    level = channel[None]
    for _ in range(n_levels):
        responses = np.empty((4, *level.shape[1:]), np.float32)
        tensor = np.empty((3, *level.shape[1:]), np.float32)
        _derivatives(np.pad(level[0], 1, mode="edge"), responses, tensor)
        for plane in tensor:
            _smooth_in_place(plane, 1)
        _coherence(tensor.reshape(3, -1), responses[3].reshape(-1))
        maps.append(responses)
        level = np.ascontiguousarray(smooth(level)[:, ::2, ::2])
    return maps


@kernel
def _derivatives(padded: Floats, responses: Floats, tensor: Floats) -> None:
    zero = np.float32(0)
    for y in range(responses.shape[1]):
        above, row, below = padded[y], padded[y + 1], padded[y + 2]
        slope, bright, dark = responses[0, y], responses[1, y], responses[2, y]
        energy, straight, diagonal = tensor[0, y], tensor[1, y], tensor[2, y]
        for x in range(len(slope)):
            across, down = row[x + 2] - row[x], below[x + 1] - above[x + 1]
            energy[x] = across * across + down * down
            straight[x] = across * across - down * down
            diagonal[x] = (across + across) * down
        for x in range(len(slope)):
            slope[x] = np.sqrt(np.sqrt(energy[x]))
        for x in range(len(slope)):
            spot = np.float32(4) * row[x + 1] - (row[x] + row[x + 2] + above[x + 1] + below[x + 1])
            root = np.sqrt(abs(spot))
            bright[x] = root if spot > zero else zero
            dark[x] = zero if spot > zero else root


@kernel
def _coherence(tensor: Floats, out: Floats) -> None:
    energy, straight, diagonal = tensor[0], tensor[1], tensor[2]
    for i in range(len(out)):
        agreement = np.sqrt(straight[i] * straight[i] + diagonal[i] * diagonal[i])
        out[i] = agreement / (energy[i] + np.float32(1e-4))  # flat areas have no direction
