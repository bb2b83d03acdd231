"""Training a network on checked frames, and searching its tree."""

import multiprocessing
import shutil
import sys
import threading
from concurrent.futures import ProcessPoolExecutor
from dataclasses import replace

import drawn_stacks
import numpy as np
import pytest
import tifffile
from clumps import clumps, f1_score
from helpers import run_saved
from nuclei import indexed, summary
from scipy import ndimage
from typer.testing import CliRunner

from napari_bpt_retrieval import Collection, IndexSettings, SearchSettings, load_search
from napari_bpt_retrieval.cli import app
from napari_bpt_retrieval.engine.training.validating import TRUSTS, choose_trust
from napari_bpt_retrieval.errors import MissingExtraError, QueryError, SettingsError, StoppedError

pytest.importorskip("torch")

IMAGES, LABELS = zip(*(clumps(seed) for seed in range(6)), strict=True)
TOTAL = 6 * 31
STEPS = 350  # so that the two networks which earn the trust have learned enough on any processor


@pytest.fixture(scope="module")
def collection(tmp_path_factory):
    return indexed(tmp_path_factory.mktemp("training") / "images", IMAGES)


@pytest.fixture(scope="module")
def checked(collection):
    results = collection.search(IMAGES[0], LABELS[0] == 1)
    for _ in range(6):
        frame = results.next_frame()
        results = results.check(frame, LABELS[int(frame.path.stem)])
    return results


@pytest.fixture(scope="module")
def trained(checked):
    return checked.train(steps=STEPS)


@pytest.fixture(scope="module")
def saved(trained, tmp_path_factory):
    path = tmp_path_factory.mktemp("saved") / "cells.bptsearch"
    trained.save(path)
    return path


def scores(results, labels=LABELS, least_iou=0.5):
    found = results.found()
    return [
        f1_score([hit for hit in found if hit.path.stem == str(n)], own, least_iou)
        for n, own in enumerate(labels)
    ]


def applied(collection, saved, **options):
    """Return the results, and on how many tiles the network had to run."""
    told = []
    results = run_saved(collection, saved, progress=told.append, **options)
    return results, sum(each.message == "Applying the network" for each in told)


def test_it_finds_objects_that_the_trees_lack(checked, trained):
    before, after = (np.mean(scores(each, least_iou=0.8)) for each in (checked, trained))
    assert before < 0.7 and after > 0.9 and min(scores(trained)) > 0.95
    trust, without, with_it = trained.network.classes["object"]
    assert trust > 0 and with_it > without


def test_the_checks_stay_as_they_were(checked, trained):
    before, after = ({h.key for h in r.found() if h.is_checked} for r in (checked, trained))
    assert before == after and len(after) > 30


def test_its_term_adds_up_with_the_others_and_the_ranking_is_exact(trained):
    found = [hit for hit in trained.found() if not (hit.grade or hit.is_example)]
    for hit in found[::9]:
        assert "network" in hit.regions[0].terms
        assert hit.regions[0].distance == pytest.approx(hit.distance, abs=1e-4)
    listed = trained.rerun(top=len(trained.found()) - len(found) + 15)
    assert [hit.key for hit in listed[-15:]] == [hit.key for hit in found[:15]]


def test_the_sliders_stay_in_charge(checked, trained):
    for off in SearchSettings(weights={"network": 0}), SearchSettings(locked={"network"}):
        assert summary(trained.rerun(settings=off))[0] == summary(checked)[0]
    too_large = trained.rerun(settings=SearchSettings(size_range=(8, 9))).found()
    assert all(hit.is_checked for hit in too_large)


def test_marks_and_mends_work_on_its_hits(trained):
    liked, disliked, *others = (
        hit for hit in trained.found() if not hit.grade and not hit.is_example
    )
    refined = trained.refine([liked], [disliked])
    keys = {hit.key for hit in refined.found()}
    assert liked.key in keys and disliked.key not in keys and len(keys) > 0.95 * TOTAL
    other = next(hit for hit in others[1:] if hit.image == others[0].image)
    joined = trained.mended(trained.mender(other.image).join(others[0], other))
    assert max(hit.drawn.area for hit in joined.accepted) > 1.5 * other.drawn.area
    assert len(trained.questions(5)) == 5


def test_a_new_check_makes_it_outdated_but_keeps_it(trained):
    frame = trained.next_frame()
    later = trained.check(frame, LABELS[int(frame.path.stem)])
    assert not trained.is_network_outdated and later.is_network_outdated
    assert later.network is trained.network and min(scores(later)) > 0.95
    assert not later.uncheck(frame).is_network_outdated


def test_the_estimate_scores_each_frame_with_a_network_that_never_saw_it(
    checked, trained, tmp_path
):
    network = trained.network
    for check in trained.checks:
        assert not any(s.meets(check) for s in network.models[network.blind_to(check)].seen)
    before, after = (each.estimate().iloc[0] for each in (checked, trained))
    assert after.low <= TOTAL <= after.high and after.high - after.low < before.high - before.low
    trained.export(tmp_path, ["csv"])
    assert "U-Net" in (tmp_path / "methods.txt").read_text()


def test_a_saved_search_counts_dim_and_small_cells_in_another_folder(saved, tmp_path):
    images, labels = zip(clumps(10), clumps(11, brightness=500), clumps(12, radius=7), strict=True)
    assert min(scores(run_saved(indexed(tmp_path / "other", images), saved), labels)) > 0.9


def test_applying_is_incremental_resumable_and_safe_to_delete(saved, trained, tmp_path):
    folder = tmp_path / "copy"
    collection, stop = indexed(folder, IMAGES), threading.Event()
    with pytest.raises(StoppedError):
        run_saved(collection, saved, progress=lambda _: stop.set(), stop=stop)
    results, count = applied(Collection.open(folder), saved)
    assert 0 < count < 6 and len(results.found()) == len(trained.found())
    assert applied(Collection.open(folder), saved)[1] == 0

    tifffile.imwrite(folder / "5.tif", IMAGES[4])
    tifffile.imwrite(folder / "6.tif", IMAGES[5])
    results, count = applied(Collection.build(folder), saved)
    assert count == 2 and min(scores(results, [*LABELS[:5], *LABELS[4:]])) > 0.95

    (cache,) = (folder / ".bpt-index").glob("network-*")
    for file in cache.iterdir():
        file.write_bytes(file.read_bytes()[:-99])
    assert summary(run_saved(Collection.open(folder), saved)) == summary(results)
    shutil.rmtree(cache)
    assert summary(run_saved(Collection.open(folder), saved)) == summary(results)


def test_a_changed_file_is_left_out(saved, tmp_path):
    collection = indexed(tmp_path / "changed", IMAGES[4:])
    (tmp_path / "changed/1.tif").write_bytes(b"spoiled")
    found = run_saved(collection, saved).found()
    assert found.stale == ("1.tif",) and len(found) == pytest.approx(31, abs=1)


def test_another_process_applies_it_alike(saved, tmp_path):
    collection = indexed(tmp_path / "far", IMAGES[4:])
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as executor:
        results, count = applied(collection, saved, executor=executor)
        assert count == 2 and min(scores(results, LABELS[4:])) > 0.95


def test_objects_on_the_seams_of_a_large_image_count_once(saved):
    image, labels = clumps(20, (112, 1400))
    found = run_saved(Collection.from_arrays({"wide": image}), saved).found()
    assert f1_score(found, labels) > 0.97


def test_other_channels_get_a_clear_error(saved):
    collection = Collection.from_arrays(
        {"rgb": np.dstack([IMAGES[0] // 5] * 2 + [LABELS[0]]).astype("u1")}
    )
    with pytest.raises(QueryError, match="trained on the channels grey"):
        run_saved(collection, saved)


def test_it_is_seeded_tells_its_progress_and_can_be_stopped(checked):
    told, stop = [], threading.Event()
    first = checked.train(steps=50, progress=told.append).network.unet
    assert [each.done for each in told if each.message.startswith("Training")] == [*range(1, 51)]
    assert checked.train(steps=50).network.unet == first
    with pytest.raises(StoppedError):
        checked.train(progress=lambda _: stop.set(), stop=stop)


def test_a_network_that_does_not_help_changes_nothing(collection):
    pairs = [ndimage.label(each)[0] for each in LABELS]  # which the colour tree holds already
    checked = collection.search(IMAGES[0], pairs[0] == 2).check("1.tif", pairs[1])
    trained = checked.train(steps=50)
    assert trained.network.classes["object"].trust == 0 and "not used" in trained.network.summary()
    assert summary(trained) == summary(checked)


@pytest.mark.parametrize(("count", "is_trusted"), [(3, False), (30, True)])
def test_one_lucky_object_earns_no_trust(count, is_trusted):
    tallies = np.full((len(TRUSTS), 2, 3), float(count))  # the true, the found and the right
    tallies[0, :, 2] *= 2 / 3
    assert bool(choose_trust(tallies, lambda _: 1, is_in_stacks=False).trust) == is_trusted


@pytest.mark.parametrize(
    ("growths", "expected"),
    [((1.2, 1.3, 1.4, 1.5), 0.9), ((1.2, 3, 3, 3), 0.3), ((4, 6, 8, 10), 0)],
)
def test_hits_that_the_frames_do_not_explain_cost_trust(growths, expected):
    found = np.array([70, 86, 90, 94, 98])  # and all of them right, of 100
    tallies = np.stack([np.full(5, 100), found, found], axis=1)[:, None].repeat(2, axis=1)
    growth_at = dict(zip(TRUSTS[1:], growths, strict=True))
    assert choose_trust(tallies, growth_at.get, is_in_stacks=False).trust == expected


def test_it_says_what_is_missing(collection, checked, monkeypatch, caplog):
    fresh = collection.search(IMAGES[0], LABELS[0] == 1)
    with pytest.raises(QueryError, match="next_frame"):
        fresh.train()
    assert fresh.check("1.tif", 0 * LABELS[1]).train().network is None
    assert "hold no object" in caplog.text
    classic = Collection.from_arrays({"a": IMAGES[0]}, IndexSettings("classic"))
    with pytest.raises(SettingsError, match="default or the learned"):
        classic.search(IMAGES[0], LABELS[0] == 1).check("a", LABELS[0]).train()
    monkeypatch.setitem(sys.modules, "torch", None)
    with pytest.raises(MissingExtraError, match=r"Training needs torch.* install "):
        checked.train()


def test_starting_weights_that_are_cut_off_or_of_another_model_are_named(checked, tmp_path):
    from safetensors.numpy import save_file

    (tmp_path / "config.json").write_text("{}")
    save_file({"other": np.zeros(99)}, file := tmp_path / "model.safetensors")
    with pytest.raises(MissingExtraError, match="is not a ResNet-18"):
        checked.train(encoder=tmp_path)
    file.write_bytes(file.read_bytes()[:-9])
    with pytest.raises(MissingExtraError, match="cut off"):
        checked.train(encoder=tmp_path)


def test_classes_with_parts_in_several_channels():
    def field(seed):
        image, labels = clumps(seed)
        is_marked = np.isin(labels, [n for n in range(1, 32) if n // 2 % 2 == 0])
        cores = sum(ndimage.binary_erosion(labels == n, iterations=5) for n in range(1, 32))
        regions = is_marked * (1 + cores)
        noise = np.random.default_rng(seed).poisson(100, image.shape)
        channels = np.stack([image, noise + 600 * (regions == 2), noise[::-1], image // 3])
        return channels.astype(np.uint16), labels * is_marked, labels * ~is_marked, regions

    fields = {str(seed): field(seed) for seed in range(3)}
    collection = Collection.from_arrays(
        {n: f[0] for n, f in fields.items()}, IndexSettings(axes="CYX")
    )
    image, marked, plain, regions = fields["0"]
    examples = {"marked": [(image, regions * (marked == 1))], "plain": [(image, plain == 2)]}
    results = collection.search_classes(examples)
    for name in "01":
        _, marked, plain, regions = fields[name]
        results = results.check(name, {"marked": marked, "plain": plain}, regions=regions)
    network = results.train(steps=200).network
    # Trusted whatever it has earned, since the index's trees hold the marked cells already.
    trusted = {name: own._replace(trust=0.7) for name, own in network.classes.items()}
    found = results.rerun(network=replace(network, classes=trusted), within=[("2", ())]).found()
    _, marked, plain, regions = fields["2"]
    own = [hit for hit in found if hit.class_name == "marked"]
    assert f1_score(own, marked) > 0.9
    assert f1_score([hit for hit in found if hit.class_name == "plain"], plain) > 0.9
    assert drawn_stacks.iou(sum(hit.mask() for hit in own) == 2, regions == 2) > 0.7


def test_checked_slices_give_volumes():
    def field(seed):
        rng, labels = np.random.default_rng(seed), np.zeros((24, 96, 144), np.uint16)
        for row, column in np.ndindex(2, 3):
            z, angle = rng.integers(8, 16), rng.uniform(0, 7)
            for side in (-1, 1)[: 2 if labels.any() else 1]:
                middle = 48 * np.array([row + 0.5, column + 0.5])
                middle += 8 * side * np.array([np.cos(angle), np.sin(angle)])
                labels[drawn_stacks.ball(z, *middle, 10, labels.shape)] = labels.max() + 1
        return drawn_stacks.stack((labels > 0, 900), seed=seed, shape=labels.shape), labels

    (first, known), (second, truth) = field(0), field(1)
    collection = Collection.from_arrays({"a": first, "b": second}, IndexSettings(axes="ZYX"))
    results = collection.search(first, known == 1, top=1)
    for z in (7, 9, 11, 13, 15, 17):
        results = results.check(("a", (z,)), known[z])
    found = results.train(steps=STEPS).rerun(within=[("b", ())]).found()
    assert all(hit.is_volume for hit in found) and f1_score(found, truth) > 0.9


def test_the_command_trains_on_label_images_and_saves_the_network(collection, tmp_path):
    (tmp_path / "labels").mkdir()
    tifffile.imwrite(tmp_path / "labels/1.tif", LABELS[1])
    tifffile.imwrite(tmp_path / "mask.tif", (LABELS[0] == 1).view(np.uint8))
    query = collection.folder / "0.tif", tmp_path / "mask.tif"
    options = "--checked", tmp_path / "labels", "--steps", STEPS, "--save", tmp_path / "out"
    arguments = list(map(str, ["train", collection.folder, *query, *options]))
    assert "takes the F1 score" in CliRunner().invoke(app, arguments).stdout
    request = load_search(tmp_path / "out.bptsearch").request
    assert np.mean(scores(collection.run(replace(request, top=1)))) > 0.9
    assert "already exists" in str(CliRunner().invoke(app, arguments).exception)
