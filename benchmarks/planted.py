"""Tell planted copies of a three-part object from decoys, among real images.

python benchmarks/planted.py DATA [--method M] [--cache DIR]

Each of nine seeded objects is planted in 40 images, turned by any angle and scaled 0.5 to 2
times; a quarter of the copies lack one part. 20 images are left alone. The only setting is
rotations=24.

In 20 decoys each part is moved by one to three of its diameters, in any direction. That often
leaves two parts as far apart as before, which at some rotation is a true copy that lacks a part.
So the benchmark is run again with "strict" decoys, where no two parts keep their distance to
within a diameter.
"""

import imageio.v3 as iio
import numpy as np
from common.console import data_parser, report
from scipy import ndimage
from skimage.color import hsv2rgb
from skimage.transform import resize

from napari_bpt_retrieval import Collection, IndexSettings, SearchSettings

N_OBJECTS = 9
COPIES, DECOYS, PLAIN, SIDE = 40, 20, 20, 400


class Thing:
    """A disc, a square and a bar, each with a colour and a grain, at the corners of a triangle."""

    def __init__(self, rng):
        angles = rng.uniform(0, 2 * np.pi) + np.array([0, 2.1, 4.2]) + rng.uniform(-0.3, 0.3, 3)
        self.places = rng.uniform(24, 32, (3, 1)) * np.column_stack(
            [np.cos(angles), np.sin(angles)]
        )
        self.radii = rng.uniform(12, 17, 3)
        hues = (rng.random() + np.arange(3) / 3) % 1
        self.colours = 255 * hsv2rgb(np.column_stack([hues, *rng.uniform(0.55, 0.9, (2, 3))]))
        self.grain = ndimage.gaussian_filter(rng.normal(0, 40, (64, 64)), 1.5)

    def plant(self, image, rng, scale, angle, parts=(0, 1, 2), moved=None):
        """Return the image with the thing on it, and the thing's labels."""
        cos, sin = np.cos(angle), np.sin(angle)
        turn = np.array([[cos, -sin], [sin, cos]])
        places = self._scattered(rng, scale, moved == "strict") if moved else self.places
        room = max(SIDE / 2 - scale * (np.hypot(*places.T).max() + 24), 0)
        centre = SIDE / 2 + rng.uniform(-room, room, 2)
        points = (np.moveaxis(np.mgrid[:SIDE, :SIDE], 0, 2) - centre) @ turn / scale
        image, labels = image.astype(float), np.zeros((SIDE, SIDE), np.uint8)
        for part in parts:
            y, x = np.moveaxis(points - places[part], 2, 0)
            outline = (
                np.hypot(y, x),
                np.maximum(abs(y), abs(x)) * 1.13,
                np.hypot(y * 1.4, x / 1.4),
            )
            inside = outline[part] < self.radii[part]
            grain = ndimage.map_coordinates(self.grain, [y[inside] + 32, x[inside] + 32], order=1)
            image[inside], labels[inside] = self.colours[part] + grain[:, None], part + 1
        return np.clip(image, 0, 255).astype(np.uint8), labels

    def _scattered(self, rng, scale, strict):
        before = np.hypot(*(self.places - np.roll(self.places, 1, axis=0)).T)
        touching = self.radii + np.roll(self.radii, 1)
        while True:
            angles, lengths = rng.uniform(0, 2 * np.pi, 3), 2 * self.radii * rng.uniform(1, 3, 3)
            places = self.places + (lengths * [np.cos(angles), np.sin(angles)]).T
            gaps = np.hypot(*(places - np.roll(places, 1, axis=0)).T)
            fits = scale * (np.hypot(*places.T).max() + 24) < SIDE / 2
            if fits and (gaps > (before + touching if strict else 1.4 * touching)).all():
                return places


def plant_all(files, seed, decoys):
    """Return the images by name, the labels of the copies among them, and the query."""
    rng = np.random.default_rng(seed)
    thing, images, truth = Thing(rng), {}, {}
    chosen = rng.choice(len(files), COPIES + DECOYS + PLAIN + 1, replace=False)
    first, *others = (
        resize(iio.imread(files[i]), (SIDE, SIDE), preserve_range=True).astype(np.uint8)
        for i in chosen
    )
    for number, image in enumerate(others):
        scale, angle = 2 ** rng.uniform(-1, 1), rng.uniform(0, 2 * np.pi)
        if number < COPIES:
            parts = np.delete(np.arange(3), rng.integers(3) if number % 4 == 0 else [])
            name = f"copy {number}"
            images[name], truth[name] = thing.plant(image, rng, scale, angle, parts)
        elif number < COPIES + DECOYS:
            images[f"decoy {number}"] = thing.plant(image, rng, scale, angle, moved=decoys)[0]
        else:
            images[f"plain {number}"] = image
    return images, truth, thing.plant(first, rng, 1, 0)


def outcomes(results, truth):
    """Yield, for each copy: whether it is whole, beats every decoy, and misses the right parts."""
    hits = {str(hit.path): hit for hit in results}
    best_decoy = min(hit.distance for name, hit in hits.items() if name.startswith("decoy"))
    for name, labels in truth.items():
        hit, planted = hits[name], set(np.unique(labels).tolist()) - {0}
        on_it = ((hit.mask() == labels) & (labels > 0)).sum() > 0.5 * (labels > 0).sum()
        found = {region.label for region in hit.regions if not region.missing}
        yield len(planted) == 3, on_it and hit.distance < best_decoy, found == planted


def main() -> None:
    args = data_parser(__doc__).parse_args()
    files = sorted(f for name in ("davis", "msrc") for f in (args.data / name).glob("images/*"))
    for decoys in ("any", "strict"):
        rows, counted = [], 0
        for seed in range(N_OBJECTS):
            images, truth, query = plant_all(files, seed, decoys)
            collection = Collection.from_arrays(images, IndexSettings(method=args.method))
            results = collection.search(*query, len(images), 1, SearchSettings(rotations=24))
            assert results.proven
            rows += outcomes(results, truth)
            counted += len(results.rerun(per_image=None).found())
        whole, wins, right_parts = np.array(rows).T
        report(
            decoys=decoys,
            counted_for_each_copy=counted / len(rows),
            outrank_every_decoy=wins.mean(),
            whole_copies_outrank=wins[whole].mean(),
            removed_part_reported=right_parts[~whole].mean(),
            whole_copies_complete=right_parts[whole].mean(),
        )


if __name__ == "__main__":
    main()
