import numpy as np
import pytest
from drawn import BLUE, YELLOW, disc, labelled, picture
from helpers import iou
from skimage import data
from skimage.transform import rescale

from napari_bpt_retrieval import Collection, IndexSettings, SearchSettings
from napari_bpt_retrieval.engine.descriptors.learned import Learned
from napari_bpt_retrieval.engine.errors import MissingExtraError
from napari_bpt_retrieval.engine.index import Index
from napari_bpt_retrieval.engine.mask import Mask
from napari_bpt_retrieval.engine.models import Dinov2, Sam
from napari_bpt_retrieval.engine.scanner import embeddings
from napari_bpt_retrieval.engine.search import Catalogue
from napari_bpt_retrieval.engine.tree.nesting import nest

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
    stored = embeddings.decode(embeddings.encode(features))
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
    monkeypatch.delattr(Sam, "embed")
    assert [
        (hit.key, hit.distance) for hit in photos.search(image, cup, within=[("chelsea", ())])
    ] == wanted


def test_the_kernel_matches_numpy(photos):
    table, rng = Catalogue(photos.index).tables[0], np.random.default_rng(0)
    nodes, vectors = (
        np.arange(table.node_starts[1]),
        embeddings.decode(embeddings.leaf_codes(table, 0)),
    )
    areas = table.leaf_areas(0)
    inside = np.array([np.average(vectors[a:b], 0, areas[a:b]) for a, b in table.item_spans(0)])
    contrast = inside - vectors[table.of_item(embeddings.RINGS, 0)].mean(axis=1)
    for name, rows in (embeddings.INSIDE, inside), (embeddings.CONTRAST, contrast):
        rows /= np.maximum(np.linalg.norm(rows, axis=1, keepdims=True), 0.02)
        direction = rng.normal(size=384) / 20
        assert embeddings.features(table, nodes)[name] == pytest.approx(rows, abs=1e-3)
        found = embeddings.dots(table, np.array([0]), {name: direction})
        assert found[nodes] == pytest.approx(rows @ direction, abs=0.01)


def test_a_ring_lies_just_outside_its_node(photos):
    table = Catalogue(photos.index).tables[0]
    ends, n_leaves = table.leaf_graph(0).ends, table.tree_starts(0)[1]
    for (start, stop), ring in zip(
        table.item_spans(0), table.of_item(embeddings.RINGS, 0), strict=True
    ):
        if start < n_leaves and stop - start < n_leaves:
            inside = (start <= ends) & (ends < stop)
            assert set(ring) <= set(ends[~inside & inside[:, ::-1]])


def test_a_cell_gives_its_nucleus_and_the_rest_as_nodes_and_hits_share_no_pixel(photos):
    cell, nucleus = disc((60, 80), 40), disc((60, 88), 16)
    images = {str(n): picture((cell, YELLOW), (nucleus, BLUE), seed=n) for n in range(2)}
    collection = Collection.from_arrays(images, LEARNED)
    view = collection.query_image(images["0"]).view((0, 0, 1, 1))
    of_masks = view.table.spans[:, 0] >= view.table.tree_starts(0)[1]
    best = []
    for wanted in cell, nucleus:
        overlaps = view.table.node_overlaps(0, view.cover(wanted)) * of_masks
        assert overlaps.max() > 0.9
        best.append(Mask.around(view.node_mask(overlaps.argmax()).view(np.uint8)))
    # Whether a poor third mask comes between these two depends on the network's rounding, and then
    # only the colour tree has the rest. So it is their own nesting that must give it.
    nested = nest(best, cell.shape, None)
    assert max(iou(nested.leaves.labels == n, cell & ~nucleus) for n in range(3)) > 0.9
    assert view.table.node_overlaps(0, view.cover(cell & ~nucleus)).max() > 0.9
    results = collection.search(images["0"], labelled(nucleus, cell & ~nucleus), top=30)
    assert iou(results[1].mask() == 2, cell & ~nucleus) > 0.9
    assert np.sum([hit.mask() > 0 for hit in results if hit.path.name == "1"], axis=0).max() == 1


def test_a_locked_network_has_no_say_in_what_marks_teach(photos):
    cup = np.zeros((200, 300), np.uint8)
    cup[20:140, 90:200] = 1
    results = photos.search(halved(data.coffee()), cup, settings=SearchSettings(locked={"learned"}))
    results = results.refine(results[1:3], results[3:6])
    (terms,) = results._search.classes["object"].scorer.regions[0].examples
    assert not any(isinstance(term.descriptor, Learned) for term in terms)
    assert "marks" in results[-1].regions[0].terms


def test_without_the_weights_one_message_says_what_to_do(tmp_path):
    pytest.importorskip("transformers")
    settings = IndexSettings(method="learned", model=str(tmp_path))
    with pytest.raises(MissingExtraError, match="a folder that holds a DINOv2 model"):
        Collection.from_arrays({"a": data.coins()}, settings)
