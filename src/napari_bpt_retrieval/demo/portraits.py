"""A small collection and a painted query, made from the photographs inside scikit-image."""

import os
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
from PIL import Image, ImageDraw

from napari_bpt_retrieval.demo.files import photograph, write_missing


class _Shot(NamedTuple):
    """One way to photograph a scene again."""

    box: tuple[int, int, int, int]  # left, top, right, bottom
    zoom: float
    stops: float  # of exposure
    warmth: float = 0.0


# The query is the whole portrait. The last two shots leave out its mission patch.
_PORTRAITS = (
    _Shot((40, 0, 420, 470), 0.85, 0.0),
    _Shot((0, 0, 512, 450), 0.6, 0.25),
    _Shot((100, 4, 350, 440), 1.15, -0.3),
    _Shot((0, 0, 400, 512), 0.7, -0.45, 0.04),
    _Shot((90, 0, 512, 480), 1.0, 0.35, -0.04),
    _Shot((0, 0, 512, 512), 0.45, 0.0, 0.08),
    _Shot((60, 6, 470, 500), 0.75, -0.15, -0.08),
    _Shot((20, 0, 330, 460), 0.9, 0.45),
    _Shot((110, 0, 460, 512), 0.55, -0.6),
    _Shot((60, 0, 480, 300), 1.0, 0.1),
    _Shot((120, 0, 330, 250), 1.4, -0.2, 0.04),
)
_OTHER_SCENES = {
    "coffee": "coffee.png",
    "cat": "chelsea.png",
    "rocket": "rocket.jpg",
    "motorcycle": "motorcycle_left.png",
    "tissue": "ihc.png",
    "galaxies": "hubble_deep_field.jpg",
}
_SHOTS_OF_OTHERS = 5

# Outlines on the portrait, as (x, y).
# fmt: off
_HAIR = (
    (154, 70), (157, 54), (168, 43), (186, 36), (196, 22), (215, 16), (240, 16), (262, 23),
    (280, 38), (294, 58), (301, 82), (299, 102), (290, 118), (279, 127), (172, 118), (160, 103),
    (154, 86),
)
_FACE = (
    (183, 100), (187, 82), (195, 72), (208, 78), (225, 82), (243, 86), (262, 86), (270, 96),
    (271, 118), (279, 116), (277, 131), (268, 137), (262, 152), (256, 165), (254, 187), (235, 191),
    (210, 188), (187, 180), (184, 160), (183, 133), (175, 129), (172, 116), (181, 119),
)
# fmt: on
_PATCH = (132, 349, 206, 423)


@dataclass(frozen=True)
class Demo:
    """Where the demo's files are."""

    folder: Path  # the photos
    image: Path
    labels: Path  # 1 is the astronaut's hair, 2 her face and 3 the mission patch


def make_demo(folder: str | os.PathLike[str]) -> Demo:
    """Write `photos/`, `query.png` and `query-labels.png` into `folder`, where they are missing."""
    root = Path(folder).absolute()
    demo = Demo(root / "photos", root / "query.png", root / "query-labels.png")
    write_missing(root, [demo.folder, demo.image, demo.labels], _plan_pictures(demo))
    return demo


def _plan_pictures(demo: Demo) -> Iterator[tuple[Path, Callable[[], Image.Image]]]:
    yield demo.image, partial(photograph, "astronaut.png")
    yield demo.labels, _paint_query
    for number, shot in enumerate(_PORTRAITS, start=1):
        yield demo.folder / f"astronaut-{number:02}.jpg", partial(_retake, "astronaut.png", shot)
    for scene, (name, file) in enumerate(_OTHER_SCENES.items()):
        for number in range(1, _SHOTS_OF_OTHERS + 1):
            yield (
                demo.folder / f"{name}-{number:02}.jpg",
                partial(_take_shot, file, (scene, number)),
            )


def _paint_query() -> Image.Image:
    labels = Image.new("L", (512, 512))
    draw = ImageDraw.Draw(labels)
    draw.polygon(_HAIR, fill=1)
    draw.polygon(_FACE, fill=2)
    draw.ellipse(_PATCH, fill=3)
    return labels


def _take_shot(file: str, seed: tuple[int, int]) -> Image.Image:
    """A random shot of a scene, the same every time."""
    rng = np.random.default_rng(seed)
    whole = np.array(photograph(file).size)
    size = (whole * rng.uniform(0.65, 1.0, 2)).astype(int)
    left, top = rng.integers(0, whole - size, endpoint=True).tolist()
    box = left, top, left + int(size[0]), top + int(size[1])
    zoom = rng.uniform(300, 480) / size.max()
    return _retake(file, _Shot(box, zoom, rng.uniform(-0.5, 0.4), rng.uniform(-0.06, 0.06)))


def _retake(file: str, shot: _Shot) -> Image.Image:
    view = photograph(file).crop(shot.box)
    size = round(view.width * shot.zoom), round(view.height * shot.zoom)
    light = 2.0 ** (shot.stops + 2 * shot.warmth * np.array([1, 0, -1]))
    pixels = np.asarray(view.resize(size, Image.Resampling.LANCZOS)) * light ** (1 / 2.2)
    return Image.fromarray(pixels.clip(0, 255).round().astype(np.uint8))
