"""Measure how far a treated group is undercounted, if only the controls were checked.

    python benchmarks/treated.py benchmarks/lists/jobs*/*.json --data DATA [--queries N]
        [--cache DIR]

Frames are checked and a network is trained as in finish.py. The saved search then counts copies of
some images, in a folder of their own. Each figure is the share of the true objects that is counted
in the copies, over that share in the images as they are: 1 is no bias. Pairs are without and with
the network.

dimmer    half of the light above the image's first percentile
smaller   each side reduced to 70%
crowded   each object is pasted in once more, next to itself, wherever that covers no other
"""

from dataclasses import replace
from pathlib import Path

import imageio.v3 as iio
import numpy as np
from common.console import job_parser, report, scratch_folder
from common.users import checked_searches
from scipy import ndimage
from skimage.transform import resize

from napari_bpt_retrieval import Collection

IMAGES = 6


def as_it_is(image, labels):
    return image, 0


def dimmer(image, labels):
    return (image + np.percentile(image, 1)) / 2, 0


def smaller(image, labels):
    return resize(image, np.rint(0.7 * np.array(labels.shape)), preserve_range=True), 0


def crowded(image, labels):
    pasted, taken, added = image.copy(), labels > 0, 0
    for value, where in enumerate(ndimage.find_objects(labels), 1):
        pixels = np.argwhere(labels == value)
        sides = np.ptp(pixels, axis=0) + 1 if where else (0, 0)
        for step in np.array([(1, 0), (0, 1), (-1, 0), (0, -1)]) if where else ():
            moved = pixels + step * sides
            if ((moved >= 0) & (moved < labels.shape)).all() and not taken[tuple(moved.T)].any():
                pasted[tuple(moved.T)], taken[tuple(moved.T)] = image[tuple(pixels.T)], True
                added += 1
                break
    return pasted, added


def biases(user, request, method):
    names = sorted({name for name, _ in user.things})[-IMAGES:]
    shares = {}
    for treat in as_it_is, dimmer, smaller, crowded:
        folder, total = scratch_folder(), 0
        for name in names:
            own = [label for image, label in user.things if image == name]
            labels = user.truth.labels[name] * np.isin(user.truth.labels[name], own)
            image = iio.imread(user.folder / "images" / name)
            changed, added = treat(image, labels)
            # Flipped, so that no mark or check lies on it.
            iio.imwrite(folder / f"{Path(name).stem}.png", changed[:, ::-1].astype(image.dtype))
            total += len(own) + added
        collection = Collection.build(folder, method=method)
        counts = [len(collection.run(r).found()) for r in (replace(request, network=None), request)]
        shares[treat.__name__] = np.divide(counts, total)
    usual = shares.pop("as_it_is")
    return {name: (share / usual).round(2).tolist() for name, share in shares.items()}


def main():
    args = job_parser(__doc__).parse_args()
    for job, _, user, results, _ in checked_searches(args):
        report(job=job.name, **biases(user, results.train().request, args.method))


if __name__ == "__main__":
    main()
