"""Trays of copper, silver and gold coins to count, cut from scikit-image's photograph of coins."""

import os
from functools import cache, partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
from PIL import Image, ImageDraw, ImageFilter

from napari_bpt_retrieval.demo.files import photograph, write_missing

TRAYS = 8
_SIZE = 480, 400  # width and height


class _Metal(NamedTuple):
    """How the coins of one class look."""

    tint: tuple[float, float, float]
    radii: tuple[int, int]


METALS = {
    "copper": _Metal((1.25, 0.72, 0.48), (16, 21)),
    "silver": _Metal((1.0, 1.03, 1.1), (19, 25)),
    "gold": _Metal((1.3, 1.05, 0.42), (21, 28)),
}
_CLOTH = (0.28, 0.42, 0.38)
_TOUCHING, _TARNISHED = 0.25, 0.12  # shares of the coins, so that there is something to review


class Coin(NamedTuple):
    """Where one coin lies, and what it is."""

    metal: str
    row: int
    column: int
    radius: int


def make_coins(folder: str | os.PathLike[str]) -> Path:
    """Write the trays into `coins/` in `folder`, where they are missing, and return that."""
    root = Path(folder).absolute()
    trays = ((root / "coins" / tray_name(n), partial(_draw_tray, n)) for n in range(1, TRAYS + 1))
    write_missing(root, [root / "coins"], trays)
    return root / "coins"


def tray_name(number: int) -> str:
    return f"tray-{number}.png"


def coins_on(number: int) -> list[Coin]:
    """The coins of one tray, the same every time. Each tray has all three metals."""
    rng, names = np.random.default_rng(number), list(METALS)
    coins: list[Coin] = []
    count = rng.integers(14, 26)
    while len(coins) < count:
        metal = names[len(coins)] if len(coins) < len(names) else names[rng.choice([0, 0, 1, 1, 2])]
        radius = int(rng.integers(*METALS[metal].radii))
        place = rng.uniform(0, _SIZE[::-1])
        alike = [coin for coin in coins[len(names) :] if coin.metal == metal]
        least_gap = 6
        if alike and rng.random() < _TOUCHING:
            other, angle, least_gap = alike[-1], rng.uniform(0, 2 * np.pi), -4
            place = other[1:3] + (radius + other.radius - 2) * np.array(
                [np.sin(angle), np.cos(angle)]
            )
        gaps = [np.hypot(*(place - coin[1:3])) - radius - coin.radius for coin in coins]
        inside = (place > radius + 4).all() and (place < np.subtract(_SIZE[::-1], radius + 4)).all()
        if inside and min(gaps, default=least_gap) >= least_gap:
            coins.append(Coin(metal, round(place[0]), round(place[1]), radius))
    return coins


def _draw_tray(number: int) -> Image.Image:
    rng = np.random.default_rng((number, 1))
    weave = photograph("grass.png").rotate(90 * number).crop((0, 0, *_SIZE))
    cloth = (0.4 * np.asarray(weave.filter(ImageFilter.GaussianBlur(0.8))) + 90) * _CLOTH
    tray = Image.fromarray(cloth.astype(np.uint8))
    for place, coin in enumerate(coins_on(number)):
        side, faces = 2 * coin.radius + 1, _cut_out_faces()
        face = faces[rng.integers(len(faces))].rotate(rng.uniform(0, 360), Image.Resampling.BICUBIC)
        values = np.asarray(face.resize((side, side), Image.Resampling.LANCZOS), float)
        is_tarnished = place >= len(METALS) and rng.random() < _TARNISHED
        light = rng.uniform(95, 115) if is_tarnished else rng.uniform(150, 180)
        tinted = values * light / values.mean() * METALS[coin.metal].tint
        corner = coin.column - coin.radius, coin.row - coin.radius
        tray.paste(Image.fromarray(tinted.clip(0, 255).astype(np.uint8)), corner, _draw_disc(side))
    lamp = np.linspace(rng.uniform(0.85, 1.1), rng.uniform(0.85, 1.1), _SIZE[0])[:, None]
    return Image.fromarray((np.asarray(tray) * lamp).clip(0, 255).astype(np.uint8))


@cache
def _cut_out_faces() -> list[Image.Image]:
    """A square from each coin in the photograph, whose inscribed disc is all coin."""
    from scipy import ndimage
    from skimage import filters, measure, segmentation

    picture = photograph("coins.png")
    grey = np.asarray(picture)[..., 0]
    regions = segmentation.watershed(filters.sobel(grey), (grey < 30) + 2 * (grey > 150))  # type: ignore[no-untyped-call]
    faces = []
    for coin in measure.regionprops(ndimage.label(ndimage.binary_fill_holes(regions == 2))[0]):  # type: ignore[no-untyped-call]
        (row, column), radius = coin.centroid, coin.axis_minor_length / 2
        if radius > 15 and coin.eccentricity < 0.6:
            faces.append(
                picture.crop((column - radius, row - radius, column + radius, row + radius))
            )
    return faces


def _draw_disc(side: int) -> Image.Image:
    large = Image.new("L", (4 * side, 4 * side))
    ImageDraw.Draw(large).ellipse((0, 0, 4 * side - 1, 4 * side - 1), fill=255)
    return large.reduce(4)
