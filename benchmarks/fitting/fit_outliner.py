"""Fit the ranker that chooses an outline for a click, a box or paint.

python benchmarks/fitting/fit_outliner.py DATA [--cache DIR] [--reuse] [--write]

Seeded objects of the jobs and the four ranking tasks are clicked, boxed, painted and corrected, on
indexes of `default` and of `learned`, and so are some drawn shapes. The ranker learns each
proposal's IoU with the object. The sets are dealt into three groups, and the lines give the mean
IoU of the proposal that is chosen by a ranker fitted without a set's group.

Only the images that it uses are indexed, in memory. The proposals are kept in the cache, and
--reuse takes them from there. The present ranker tells SAM where to look, so run it twice after a
large change.
"""

import json
import pickle
import sys
from collections import defaultdict
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

sys.path.insert(0, str(Path(__file__).parents[1]))  # benchmarks/, which holds common/

import numpy as np
import torch
from common.console import data_parser, report
from common.prompts import RANDOM_PAINTS, ROUGH_PAINTS, careless_box, click_in, correction
from common.sets import FOUR, Job, list_files
from scipy import ndimage

from napari_bpt_retrieval import Collection, QueryImage
from napari_bpt_retrieval.engine.mask import Mask, numbered_objects
from napari_bpt_retrieval.engine.search.outlining import ranker, shapes
from napari_bpt_retrieval.engine.search.outlining.prompt import NOTHING, Prompt, nearest
from napari_bpt_retrieval.engine.search.query.reading import BENEFIT_OF_DOUBT, PaintedPiece
from napari_bpt_retrieval.images import open_source

OBJECTS = {"default": 56, "learned": 18}  # of each set
DRAWN_OBJECTS, PER_IMAGE, LEAST_AREA = 90, 8, 30
ROUGH_WAYS = ("stroke", "stroke", "stroke", "eroded", "dilated", *RANDOM_PAINTS)
UNITS, EPOCHS, BATCH, DECAY = 48, 40, 64, 0.3
GROUPS = 3
SHARPNESS, CHOOSING = 4, 0.5  # of the softmax over proposals, and its weight in the loss


class Case(NamedTuple):
    """One prompt's proposals, and their IoUs with the object. Paint's first is the paint."""

    way: str
    features: dict
    ious: np.ndarray

    def chosen_iou(self, fitted):
        if len(self.ious) == 1:
            return self.ious[0]
        scores = fitted.expected_ious(self.features)
        scores[0] += BENEFIT_OF_DOUBT * ("paint" in self.features)
        return self.ious[scores.argmax()]


def labelled_scenes(job, method, count, rng):
    """Yield as many analysed images as hold `count` objects, each with those and their kinds."""
    names = rng.permutation(job.names).tolist()
    held = [min(PER_IMAGE, sum(map(len, job.truth.by_kind[name].values()))) for name in names]
    names = names[: np.searchsorted(np.cumsum(held), count) + 1]
    sources = {name: open_source(job.images / name) for name in names}
    collection = Collection.from_arrays(sources, method=method)
    for name, source in sources.items():
        view = collection.query_image(source).view((0, 0, 1, 1))
        labels = view.grid.reduce(Mask.around(job.truth.labels[name]))
        kinds = [job.truth.kind.get((name, n)) for n in np.unique(labels[labels > 0]).tolist()]
        things = zip(numbered_objects(labels), kinds, strict=True)
        yield view, {mask: kind for mask, kind in things if kind is not None}


def drawn_scenes(rng, shape=(140, 180)):
    """Yield pictures of plain shapes. No labelled set has edges as crisp, or masks as exact."""
    while True:
        labels, n_channels = np.zeros(shape, np.uint8), rng.choice([1, 3])
        for label in range(1, 7):
            middle, radii = (
                rng.uniform(0.1, 0.9, 2) * shape,
                rng.uniform(7, 26) * rng.uniform(0.7, 1.2, 2),
            )
            away = abs(np.indices(shape).T - middle) / radii
            labels[np.linalg.norm(away, rng.choice([2, 2, np.inf]), axis=2).T < 1] = label
        colours = rng.uniform(20, 235, (7, n_channels))
        mottle = ndimage.gaussian_filter(rng.normal(0, 100, (*shape, n_channels)), (6, 6, 0))
        image = ndimage.gaussian_filter(colours[labels], rng.choice([0, 0, 0.8]), axes=(0, 1))
        image += mottle * (labels == 0)[..., None] + rng.normal(0, rng.uniform(0, 7), image.shape)
        view = QueryImage(np.clip(image, 0, 255).astype(np.uint8).squeeze()).view((0, 0, 1, 1))
        yield view, {shapes.largest_piece(each): "shape" for each in numbered_objects(labels)}


def cases_of(scenes, count, rng):
    """Yield the cases of `count` objects, several from each image."""
    for view, things in scenes:
        large = [each for each in things if each.area >= LEAST_AREA]
        for place in rng.permutation(len(large))[: min(PER_IMAGE, count)]:
            yield from pointed_cases(view, large[place], things, rng)
            yield from painted_cases(view, large[place], rng)
            count -= 1
        if not count:
            return


def pointed_cases(view, thing, kinds, rng):
    def case(way, prompt):
        options = view.outliner.options(prompt)
        ious = np.array([mask.iou(thing) for mask in options.masks]) if options else np.zeros(1)
        return Case(way, options.features if options else {}, ious), options

    # Often some neighbours have been found, and their outlines are a little off.
    others = [each for each in kinds if each is not thing]
    share, shift = rng.choice([0, 0, 0.2, 0.6, 0.9]), np.tile(rng.integers(-1, 2, 2), 2)
    found = {m: Mask(np.add(m.box, shift), m.labels) for m in others if rng.random() < share}
    known = Prompt(
        taken=Mask.laid_over([*found.values()]) if found else NOTHING,
        alike=nearest((found[m] for m in found if kinds[m] == kinds[thing]), thing.corner),
    )
    free = thing.without([known.taken])

    corners = careless_box(thing, rng)
    if rng.random() < 0.2:  # some people leave room all round
        corners += rng.uniform(0, 0.15) * np.outer([-1, 1], corners[1] - corners[0])
    start, end = np.clip(np.rint(corners), 0, np.subtract(view.grid.shape, 1)).astype(int)
    yield case("box", replace(known, box=(*start.tolist(), *(end + 1).tolist())))[0]
    first, options = case("click", click := replace(known, point=click_in(free, rng)))
    yield first

    beside = [m for m in others if m.overlap(shapes.grow(thing, 2)) and 4 * m.area > thing.area]
    if beside and rng.random() < 0.25:
        whole = Mask.laid_over([thing, beside[0]])
        yield case("split", Prompt(click.point, off=(click_in(beside[0], rng),), whole=whole))[0]
    elif options and (wrong := [place for place in options.order[:3] if first.ious[place] < 0.7]):
        mask = options.masks[wrong[0]]
        point, is_on = correction(mask, free)
        second = replace(click, point=point, part=mask) if is_on else replace(click, off=(point,))
        yield case("second click", second)[0]


def painted_cases(view, thing, rng):
    whole = thing.within((0, 0, *view.grid.shape)) > 0
    for way in ("careful", *rng.choice(ROUGH_WAYS, 2, replace=False)) if thing.area >= 80 else ():
        paint = whole
        if way != "careful":
            paint = (
                ROUGH_PAINTS[way](whole) if way in ROUGH_PAINTS else RANDOM_PAINTS[way](whole, rng)
            )
        piece = PaintedPiece(Mask.around(paint.view(np.uint8)), NOTHING, view)
        if not (paint.any() and piece.prompt.paint):  # it is read as a click
            continue
        if piece.follows_edge:
            yield Case(way, {}, np.array([piece.paint.iou(thing)]))
        else:
            ious = np.array([mask.iou(thing) for mask in piece.options.masks])
            yield Case(way, piece.options.features, ious)


def fit(cases):
    """Return the ranker that predicts IoUs well, and above all puts a good proposal first."""
    cases = [case for case in cases if len(case.ious) > 1]
    names = sorted({name for case in cases for name in case.features})
    most = max(len(case.ious) for case in cases)
    table, ious = (
        np.zeros((len(cases), most, len(names)), "f4"),
        np.full((len(cases), most), -1, "f4"),
    )
    for case, rows, own in zip(cases, table, ious, strict=True):
        own[: len(case.ious)] = case.ious
        for name, values in case.features.items():
            rows[:, names.index(name)][: len(case.ious)] = values
    mean, spread = table[ious >= 0].mean(axis=0), table[ious >= 0].std(axis=0) + 0.1
    table, ious = torch.from_numpy((table - mean) / spread), torch.from_numpy(ious)

    torch.manual_seed(0)
    hidden, output = torch.nn.Linear(len(names), UNITS), torch.nn.Linear(UNITS, 1)
    optimiser = torch.optim.AdamW([*hidden.parameters(), *output.parameters()], weight_decay=DECAY)
    steps = EPOCHS * len(cases) // BATCH
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimiser, 0.01, total_steps=steps)
    for batch in torch.randint(len(cases), (steps, BATCH)):
        odds, wanted = output(hidden(table[batch]).relu())[..., 0], ious[batch]
        errors = torch.nn.functional.binary_cross_entropy_with_logits(
            odds, wanted.clamp(0), reduction="none"
        )
        chances = (SHARPNESS * odds).masked_fill(wanted < 0, -torch.inf).softmax(dim=1)
        loss = errors[wanted >= 0].mean() - CHOOSING * (chances * wanted**2).sum(dim=1).mean()
        optimiser.zero_grad()
        loss.backward()
        optimiser.step()
        schedule.step()

    weights = hidden.weight.detach().numpy().astype(float).T / spread[:, None]
    biases = hidden.bias.detach().numpy() - mean @ weights
    last = [*output.weight[0].tolist(), output.bias.item()]
    by_name = dict(zip(names, weights.round(3).tolist(), strict=True))
    return ranker.Ranker(by_name, biases.round(3).tolist(), np.round(last, 3).tolist())


def write(fitted):
    rows = [f"  {json.dumps(name)}: {values}" for name, values in fitted.weights.items()]
    text = '{\n "weights": {\n' + ",\n".join(rows) + "\n },\n"
    text += f' "biases": {fitted.biases},\n "output": {fitted.output}\n}}\n'
    Path(ranker.__file__).with_name(ranker.RANKER_FILE).write_text(text, encoding="utf-8")


def report_left_out(sets):
    """`sets` has the cases of each set and method."""
    overall = defaultdict(lambda: defaultdict(list))
    names = list(dict.fromkeys(name for name, _ in sets))
    for held in (names[first::GROUPS] for first in range(GROUPS)):
        fitted = fit([case for (name, _), own in sets.items() if name not in held for case in own])
        for name, method in (key for key in sets if key[0] in held):
            ious = defaultdict(list)
            for case in sets[name, method]:
                ious[case.way].append(case.chosen_iou(fitted))
                overall[method][case.way].append(ious[case.way][-1])
            report(set=name, method=method, **{way: np.mean(ious[way]) for way in sorted(ious)})
    for method, ious in overall.items():
        report(set="all", method=method, **{way: np.mean(ious[way]) for way in sorted(ious)})


def set_files(data):
    return (
        list_files(data, "jobs") + list_files(data, "jobs-more") + list_files(data, "tasks", FOUR)
    )


def gather(args):
    """Return the cases of each set and method."""

    def cached(name, method, cases):
        file = args.cache / f"outlines-{name}-{method}.pickle"
        if not (args.reuse and file.exists()):
            file.write_bytes(pickle.dumps([tuple(case) for case in cases]))
        return [Case(*each) for each in pickle.loads(file.read_bytes())]

    rng = np.random.default_rng(0)
    drawn = cases_of(drawn_scenes(rng), DRAWN_OBJECTS, rng)
    sets = {("drawn", "default"): cached("drawn", "default", drawn)}
    for job in (Job(file, args.data) for file in set_files(args.data)):
        for seed, (method, count) in enumerate(OBJECTS.items()):
            rng = np.random.default_rng(seed)
            cases = cases_of(labelled_scenes(job, method, count, rng), count, rng)
            sets[job.name, method] = cached(job.name, method, cases)
    return sets


def main() -> None:
    args = data_parser(__doc__, "--write", "--reuse").parse_args()
    sets = gather(args)
    if args.write:
        write(fit([case for own in sets.values() for case in own]))
    report_left_out(sets)


if __name__ == "__main__":
    main()
