"""Four jobs from a folder to an export, in a real napari window, by the real mouse and keys.

    xvfb-run -a -s "-screen 0 1366x768x24" python benchmarks/dock_jobs.py DATA [JOB ...]

It needs xdotool. The sets' masks stand in for the user's eye, and an outline looks right at an IoU
of 0.5. An action is a click, a drag, a key, or a text with its Enter. Each job prints a line of
JSON. With --pictures, it also saves the window at each step.

nuclei      dsb2018: one click, a page of questions, frames, training, and the export
blood       bccd: a click for each of three classes, questions, frames and training, to COCO
leukocytes  a click on the nucleus and one on the cytoplasm, and questions, to a table of ratios
plate       dsb2018's images as six wells of two sites: one click and questions, to counts by well
"""

import json
import os
import shutil
import sys
import tempfile
from collections import Counter, defaultdict
from pathlib import Path

os.environ["NAPARI_CONFIG"] = ""  # neither read nor change the user's settings
sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))

import imageio.v3 as iio
import napari
import numpy as np
import pandas as pd
from common.console import argument_parser, report
from common.prompts import careless_box
from PIL import Image
from plugin.user import SCREEN, User
from qtpy.QtCore import Qt
from qtpy.QtTest import QTest
from scipy import ndimage

from napari_bpt_retrieval import Mask
from napari_bpt_retrieval.engine.search.outlining.paint import roundness
from napari_bpt_retrieval.engine.search.outlining.shapes import grow
from napari_bpt_retrieval.plugin.model import archive

RIGHT, GOOD = 0.5, 0.7  # IoU: of any outline, and of an example
LOOSE, ROUND = 0.25, 0.8  # IoU: with a platelet's box, and with a disc
BLOOD_QUESTIONS, BLOOD_FRAMES = 18, 10
MOST_ACTIONS, LAST_ACTIONS = 60, 10  # the last are for one more frame, Train, Result and Export


def objects_in(labels):
    values = np.unique(labels[labels > 0])
    return [Mask.around((labels == value).view(np.uint8)) for value in values]


def deepest(mask):
    depth = ndimage.distance_transform_edt(np.pad(mask.labels, 1))[1:-1, 1:-1]
    return tuple(np.add(np.unravel_index(depth.argmax(), depth.shape), mask.corner).tolist())


def farthest_apart(mask):
    """Return the two ends of a stroke along an object."""
    pixels = np.argwhere(mask.labels) + mask.corner
    first = pixels[np.hypot(*(pixels - mask.centroid).T).argmax()]
    return first, pixels[np.hypot(*(pixels - first).T).argmax()]


def typical(masks):
    """Return the object of the median area, among those that lie apart if any do."""
    apart = [m for m in masks if sum(grow(m, 2).overlap(other) > 0 for other in masks) == 1]
    return sorted(apart or masks, key=lambda mask: mask.area)[len(apart or masks) // 2]


def solid(box):
    return Mask(tuple(box), np.ones(np.subtract(box[2:], box[:2]), np.uint8))


class Counting(User):
    """A user who knows the true objects of each image."""

    def begin(self, folder, truth, method, pictures):
        self.truth, self.folder, self.pictures, self.actions = truth, folder, pictures, 0
        self.rng, page = np.random.default_rng(0), self.dock.example
        self.enter(page.collection.folder, folder)
        wanted = page.offer.best if method == "learned" else page.offer.quick
        if not wanted.isChecked():
            self.press(wanted)
        self.press(page.offer.start)

    def click_example(self, mask, seen=lambda paint: paint):
        """Click an object, and resize its outline while that helps. `seen` is what is compared."""
        painted, label = self.dock.workspace.query.active, self.session.state.query.label
        self.click(painted.image, deepest(mask))

        def outline():
            return seen(Mask.around((painted.labels.data == label).view(np.uint8)))

        key, back = "gs" if outline().area < mask.area else "sg"
        while (before := outline().iou(mask)) < GOOD:
            self.key(key)
            if outline().iou(mask) < before:
                self.key(back)
            if outline().iou(mask) <= before:
                break
        if "detail" in self.session.state.notices:  # it offers a finer index
            self.press(self.dock.notices.offer)

    def verdict_on(self, hit):
        ious = [hit.drawn.iou(each) for each in self.truth[hit.image[0]]]
        return "a" if max(ious) >= RIGHT else "w" if max(ious) > 0.1 else "r"

    def answer_page(self):
        """Judge the wrong hits of a page, and accept the rest."""
        state = self.session.state
        for hit in (page := state.view.page):
            if (verdict := self.verdict_on(hit)) != "a":
                if self.session.state.view.selected is not hit:
                    self.select(self.dock.review.grid, page.index(hit))
                self.key(verdict)
        self.shoot("review")
        if self.session.state.view.page is page:
            self.key("y")

    def mend_frame(self):
        """Box each object that lacks a right outline, remove what is left, and paint the rest."""
        sheet = self.session.state.checking.sheet
        things, corners = self.truth[sheet.image[0]], np.reshape(sheet.window, (2, 2)) - [[0], [1]]

        def is_missed(thing):
            own = self.session.state.checking.objects
            return sheet.frames[0].holds(thing) and all(thing.iou(e.mask) < RIGHT for e in own)

        for thing in filter(is_missed, things):
            self.drag_preview(*np.clip(careless_box(thing, self.rng), *corners))
        for mark in filter(sheet.holds, self.session.state.checking.objects):
            if all(mark.mask.iou(thing) < RIGHT for thing in things):
                self.click_preview(deepest(mark.mask), "right")
        for thing in list(filter(is_missed, things)):
            if self.session.state.checking.selected:  # or the brush would add to that
                self.press(self.dock.tally.chips[0])
            self.key("p")
            self.drag_preview(*farthest_apart(thing))
            self.key("h")

    def export(self):
        """Return the folder that it is written to."""
        self.shoot("result")
        self.press(self.dock.result.export)
        return self.session.state.export_folder

    def shoot(self, step):
        if errors := [each.text for each in self.session.state.notices.values() if each.is_error]:
            raise RuntimeError(errors)
        if self.pictures:
            boxes = self.dock.example.collection.folder, self.dock.result.folder
            for box in boxes:  # not this run's temporary paths
                box.setText(Path(box.text()).name)
            QTest.qWait(400)
            self.dock.window().grab().save(str(path := self.pictures / f"{step}.png"))
            with Image.open(path) as image:
                reduced = image.convert("RGB").quantize(256, Image.Quantize.MEDIANCUT, kmeans=2)
            reduced.save(path, optimize=True)


def copy_set(source, folder, name_of=lambda number, file: file.name):
    """Copy a set's images, and return the true objects of each."""
    folder.mkdir()
    truth = {}
    for number, file in enumerate(sorted((source / "images").glob("[!.]*"))):
        shutil.copyfile(file, folder / name_of(number, file))
        for masks in (source / "masks").glob(f"{file.stem}.*"):
            truth[name_of(number, file)] = objects_in(iio.imread(masks))
    return truth


def nuclei(user, data, folder, *how):
    user.begin(folder, truth := copy_set(data / "dsb2018", folder), *how)
    dock, true = user.dock, sum(map(len, truth.values()))
    user.click_example(typical(truth[min(truth)]))
    user.shoot("example")
    from_click = len(user.session.state.count.found)
    user.press(dock.example.go_on)
    user.answer_page()
    user.press(dock.steps.check)
    user.key("h")
    while user.actions < MOST_ACTIONS - LAST_ACTIONS:
        user.mend_frame()
        user.shoot("check")
        user.key("y")
    untrained = len(user.session.state.count.found)
    user.press(dock.check.train)
    user.press(dock.steps.result)
    (row,) = pd.read_csv((out := user.export()) / "estimate.csv").to_dict("records")
    figures = {name: row[name] for name in ("estimate", "low", "high", "frames")}
    exported = int(pd.read_csv(out / "counts.csv")["count"].sum())
    return dict(true=true, from_click=from_click, untrained=untrained, exported=exported, **figures)


class BloodBoxes:
    """BCCD's boxes. A platelet's is loose, and many red cells have none."""

    names = ("RBC", "WBC", "Platelets")

    def __init__(self, file):
        self.boxes = defaultdict(list)
        for row in pd.read_csv(file).to_dict("records"):  # 1-based, inclusive
            box = row["ymin"] - 1, row["xmin"] - 1, row["ymax"], row["xmax"]
            self.boxes[row["image"], row["class"]].append(solid(box))

    def fits(self, mask, box, name):
        return solid(mask.box).iou(box) >= (LOOSE if name == "Platelets" else RIGHT)

    def key_for(self, image, mask, class_name):
        """Return the verdict on an outline. A round red cell that fits no box is skipped."""
        for number, name in enumerate(self.names, 1):
            if any(self.fits(mask, box, name) for box in self.boxes[image, name]):
                return str(number)
        if class_name == "RBC" and roundness(mask.labels > 0) > ROUND:
            return "j"
        return "w" if any(mask.overlap(box) for box in self.boxes[image, class_name]) else "r"

    def mend_frame(self, user):
        sheet = user.session.state.checking.sheet
        image, corners = sheet.image[0], np.reshape(sheet.window, (2, 2)) - [[0], [1]]
        for mark in filter(sheet.holds, user.session.state.checking.objects):
            if self.key_for(image, mark.mask, mark.class_name) in "wr":
                user.click_preview(deepest(mark.mask), "right")
        for chip, name in zip(user.dock.tally.chips, self.names, strict=False):
            for box in filter(sheet.frames[0].holds, self.boxes[image, name]):
                objects = user.session.state.checking.objects
                if not any(self.fits(each.mask, box, name) for each in objects):
                    if not chip.isChecked():
                        user.press(chip)
                    user.drag_preview(*np.clip(np.reshape(box.box, (2, 2)), *corners))


def blood(user, data, folder, *how):
    copy_set(data / "bccd", folder)
    eye, files = BloodBoxes(data / "bccd" / "boxes.csv"), sorted(f.name for f in folder.iterdir())
    user.begin(folder, None, *how)
    boxes, names, at = eye.boxes, eye.names, 0
    for name in names:
        user.enter(user.dock.example.class_name, name)
        while not boxes[files[at], name]:
            user.press(user.dock.example.next_file)
            at += 1
        user.click_example(typical(boxes[files[at], name]), lambda paint: solid(paint.box))
    user.shoot("example")
    user.press(user.dock.example.go_on)
    for _ in range(BLOOD_QUESTIONS):
        hit = user.session.state.view.selected
        user.key(eye.key_for(hit.image[0], hit.drawn, hit.class_name))
    user.press(user.dock.steps.check)
    user.key("h")
    for _ in range(BLOOD_FRAMES):
        eye.mend_frame(user)
        user.shoot("check")
        user.key("y")
    user.press(user.dock.check.train)
    user.press(user.dock.steps.result)
    (file,) = user.export().glob("coco*.json")
    coco, found = json.loads(file.read_bytes()), defaultdict(list)
    images = {each["id"]: each["file_name"] for each in coco["images"]}
    classes = {each["id"]: each["name"] for each in coco["categories"]}
    for each in coco["annotations"]:
        x, y, width, height = map(round, each["bbox"])
        key = images[each["image_id"]], classes[each["category_id"]]
        found[key].append(solid((y, x, y + height, x + width)))
    matched, true, counted = Counter(), Counter(), Counter()
    for key in {*boxes, *found}:
        true[key[1]] += len(boxes[key])
        counted[key[1]] += len(found[key])
        matched[key[1]] += sum(any(eye.fits(f, b, key[1]) for f in found[key]) for b in boxes[key])
    return {n: {"boxes": true[n], "matched": matched[n], "exported": counted[n]} for n in names}


def leukocytes(user, data, folder, *how):
    user.begin(folder, truth := copy_set(data / "leukocytes", folder), *how)
    parts = {name: iio.imread(data / "leukocytes" / "parts" / name) for name in truth}
    query = user.dock.example.query
    for first in parts.values():  # to a cell whose cytoplasm is more than a rim
        if np.sum(first == 2) > np.sum(first == 1):
            break
        user.press(user.dock.example.next_file)
    for label, name in enumerate(("nucleus", "cytoplasm"), 1):
        if label > 1:
            user.press(query.add_region)
            user.enter(query.part_name, name)
        user.click_example(Mask.around((first == label).view(np.uint8)))
    user.press(query.chips[0])
    user.enter(query.part_name, "nucleus")
    user.shoot("example")
    user.press(user.dock.example.go_on)
    for _ in range(2):
        user.answer_page()
    user.press(user.dock.steps.result)
    tabs = user.dock.result.tabs.tabBar()
    user.press(tabs, tabs.tabRect(1).center())
    table = pd.read_csv(user.export() / "hits.csv").dropna(subset="nucleus_to_cytoplasm_area")
    best = table.drop_duplicates("file")
    true = [np.sum(parts[name] == 1) / np.sum(parts[name] == 2) for name in best["file"]]
    error = np.median(abs(best["nucleus_to_cytoplasm_area"] / true - 1))
    return {
        "cells": len(truth),
        "ratios": len(table),
        "in_images": len(best),
        "median_error": error,
    }


def plate(user, data, folder, *how):
    def name_of(number, file):
        return f"plate_{'AB'[number // 6]}{number // 2 % 3 + 1:02}_s{number % 2 + 1}{file.suffix}"

    user.begin(folder, truth := copy_set(data / "dsb2018", folder, name_of), *how)
    user.click_example(typical(truth[min(truth)]))
    user.press(user.dock.example.go_on)
    for _ in range(2):
        user.answer_page()
    user.press(user.dock.steps.result)
    user.press(group := user.dock.result.group)
    user.press(group.view().viewport(), group.view().visualRect(
        group.model().index(group.findText("By well", Qt.MatchFlag.MatchExactly), 0)
    ).center())  # fmt: skip
    table, true = pd.read_csv(user.export() / "counts.csv"), Counter()
    for name, things in truth.items():
        true[name.split("_")[1]] += len(things)
    shown = {row[0]: row[1] for row in user.session.state.counts.rows[1:]}
    return {
        "true": true,
        "shown": shown,
        "exported": table.groupby("well")["count"].sum().to_dict(),
    }


JOBS = {job.__name__: job for job in (nuclei, blood, leukocytes, plate)}


def main() -> None:
    parser = argument_parser(__doc__)
    parser.add_argument("data", type=Path, help="the folder that holds the sets")
    parser.add_argument("jobs", nargs="*", help="left out, all")
    parser.add_argument("--method", default="default")
    parser.add_argument("--pictures", type=Path, help="gets a subfolder for each job")
    args, viewer = parser.parse_args(), napari.Viewer()
    viewer.window.set_geometry(0, 0, *SCREEN)
    with tempfile.TemporaryDirectory() as scratch:
        archive.user_data_path = lambda *_, **__: Path(scratch)
        user = Counting(viewer, real_input=True)
        for name in args.jobs or JOBS:
            if pictures := args.pictures and args.pictures / name:
                pictures.mkdir(parents=True, exist_ok=True)
            figures = JOBS[name](user, args.data, Path(scratch) / name, args.method, pictures)
            report(job=name, actions=user.actions, **figures)
            user.press(user.dock.steps.example)
            user.press(user.dock.example.new_job)
        viewer.close()


if __name__ == "__main__":
    main()
