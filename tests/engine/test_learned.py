import sys

import numpy as np
import pytest
from drawn import iou
from skimage import data
from skimage.transform import rescale

from napari_bpt_retrieval import Collection, IndexSettings, SearchSettings
from napari_bpt_retrieval.engine.descriptors import Exemplar, Matching, patch_codes
from napari_bpt_retrieval.engine.errors import MissingExtraError
from napari_bpt_retrieval.engine.index import Index
from napari_bpt_retrieval.engine.models import Dinov2
from napari_bpt_retrieval.engine.search import Catalogue

LEARNED = IndexSettings(method="learned")


def halved(image):
    return rescale(image, 0.5, channel_axis=2, preserve_range=True).astype(np.uint8)


@pytest.fixture(scope="module")
def photos():
    pytest.importorskip("torch")
    # Mirrored and with red and blue swapped, so that only the network can know the face.
    images = {"astronaut": halved(data.astronaut())[:, ::-1, ::-1]}
    images |= {name: halved(getattr(data, name)()) for name in ("coffee", "chelsea", "rocket")}
    return Collection.from_arrays(images, LEARNED)


def test_four_bits_keep_the_angles_between_patches():
    features = np.random.default_rng(0).normal(size=(50, 384)).astype(np.float32)
    features[:, 7] += 9  # a network's features have a few large ones
    features /= np.linalg.norm(features, axis=1, keepdims=True)
    stored = patch_codes.decode(patch_codes.encode(features))
    assert abs(stored @ stored.T - features @ features.T).mean() < 0.01


def test_it_knows_a_face_in_other_colours(photos):
    rows, columns = np.mgrid[:256, :256]
    face = (np.hypot((rows - 59) / 30, (columns - 112) / 23) < 1).astype(np.uint8)
    results = photos.search(
        halved(data.astronaut()), face, settings=SearchSettings(exact_paint=True)
    )
    assert str(results[0].path) == "astronaut"
    assert iou(results[0].mask(), face[:, ::-1]) > 0.6
    assert results[0].regions[0].terms["learned"] > 0
    assert results.refine([results[0]], [results[1]])[0].key == results[0].key


def test_an_indexed_picture_is_searched_the_same_without_the_network(photos, monkeypatch):
    image, cup = halved(data.coffee()), np.zeros((200, 300), np.uint8)
    cup[20:140, 90:200] = 1
    with monkeypatch.context() as patch:
        patch.setattr(Index, "items_showing", lambda *_: [])
        wanted = [
            (hit.key, hit.distance) for hit in photos.search(image, cup, within=[("chelsea", ())])
        ]
    monkeypatch.delattr(Dinov2, "patch_features")
    assert [
        (hit.key, hit.distance) for hit in photos.search(image, cup, within=[("chelsea", ())])
    ] == wanted


def test_the_kernel_matches_numpy_and_the_features_are_stored_compactly(photos):
    table, descriptor = Catalogue(photos.index).tables[0], photos.method.descriptors[-1]
    arrays = [table.of_item(f"learned.{name}", 0) for name in ("codes", "links", "length")]
    assert sum(array.nbytes for array in arrays) < 200_000
    areas, nodes = table.leaf_areas(0), np.arange(table.node_starts[1])
    probe = descriptor.probe(Exemplar.of_node(table, nodes[-20]), (), Matching((False,), (1.0,)))
    features = patch_codes.leaf_features(patch_codes.codes_of(table, 0), arrays[1], len(areas))
    evidence = features @ probe.discriminant + probe.offset
    assert descriptor.leaf_evidence(probe, table, 0) == pytest.approx(evidence, abs=0.01)
    means = np.array([areas[a:b] @ features[a:b] for a, b in table.item_spans(0)])
    cosines = means @ probe.mean / np.linalg.norm(means, axis=1)
    belief = areas * np.clip(2.5 * evidence / np.clip(evidence.max(), 0.3, 1) - 1, 0, 1)
    covered = table.node_totals(0, belief)
    overlap = covered / (table.node_totals(0, areas) + belief.sum() - covered)
    wanted = np.sqrt(np.maximum(1 - cosines, 0)) + 0.35 * (1 - overlap)
    assert descriptor.distances(probe, table, nodes) == pytest.approx(wanted, abs=0.02)


def test_without_the_extra_one_message_says_what_to_do(monkeypatch):
    monkeypatch.setitem(sys.modules, "huggingface_hub", None)
    with pytest.raises(MissingExtraError, match=r"\[learned\]"):
        Dinov2("any other name").load()


def test_without_the_weights_one_message_says_what_to_do(tmp_path):
    pytest.importorskip("transformers")
    settings = IndexSettings(method="learned", model=str(tmp_path))
    with pytest.raises(MissingExtraError, match="a folder that holds a DINOv2 model"):
        Collection.from_arrays({"a": data.coins()}, settings)
