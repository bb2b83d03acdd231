"""The pruned scan of a collection against one that prices every node."""

import threading
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import numpy as np
import pytest
from drawn import disc, labelled, mottled

from napari_bpt_retrieval import Collection, IndexSettings, SearchSettings
from napari_bpt_retrieval.engine.errors import StoppedError
from napari_bpt_retrieval.engine.scanner.matching import Matcher
from napari_bpt_retrieval.engine.search import Catalogue, ClassQuery, Example, Request, pipeline
from napari_bpt_retrieval.engine.search.retrieval.scan import scan
from napari_bpt_retrieval.engine.search.retrieval.segment_scan import Scope

SHAPE = (64, 80)
IMAGES = {
    f"{seed:02}": (255 * mottled(seed, SHAPE, 3)).astype(np.uint8).transpose(1, 2, 0)
    for seed in range(14)
}
SPOTS = [((16, 16), 9), ((44, 22), 12), ((20, 56), 11), ((48, 60), 8)]


@pytest.fixture(scope="module", params=["classic", "default", "learned"])
def collection(request):
    if request.param == "learned":
        pytest.importorskip("torch")
    return Collection.from_arrays(IMAGES, IndexSettings(method=request.param))


def random_request(collection, seed):
    rng, n_regions = np.random.default_rng(seed), 1 + seed % 4
    names = [descriptor.name for descriptor in collection.method.descriptors]
    settings = SearchSettings(
        label_weights={
            label: dict(zip(names, rng.random(len(names)) ** 3, strict=True)) for label in range(5)
        },
        missing_cost=rng.choice([0.03, 0.1, 0.3, 0.8]),
        required=frozenset({1} if seed % 5 == 0 else ()),
        structure_weight=rng.choice([0, 0.2, 0.6]),
        relative_position_weight=rng.random(),
        rotations=rng.choice([1, 4]),
        mirrored=bool(seed % 2),
        exact_paint=True,
    )
    labels = labelled(*(disc(*spot, SHAPE) for spot in SPOTS[:n_regions]))
    images = [IMAGES["00"][::-1], IMAGES["01"][::-1]][: 1 + (seed % 3 == 0)]
    examples = tuple(Example.of(image, labels, collection.index) for image in images)
    return Request((ClassQuery("thing", examples, settings),))


def random_search(collection, seed):
    catalogue = Catalogue(collection.index)
    search = pipeline.fit(catalogue, collection.method, random_request(collection, seed))
    return SimpleNamespace(catalogue=catalogue, scorer=search.classes["thing"].scorer)


def unpruned_costs(search, per_image):
    costs, catalogue = [], search.catalogue
    for table, segment in zip(catalogue.tables, catalogue.index.segments, strict=True):
        every = np.array([r.costs(table, np.arange(table.n_nodes)) for r in search.scorer.regions])
        every[:, table.kinds == 0] = np.inf
        matcher = Matcher(search.scorer.layout, table, segment.working_image_shapes)
        item, limits = 0, np.full(table.n_items, per_image)
        while item < table.n_items:
            found = matcher.match(every, limits, np.inf, item)
            item, costs = found.next_image, costs + found.costs.tolist()
    return sorted(costs)


@pytest.mark.parametrize("seed", range(16))
def test_pruning_changes_no_cost(collection, seed):
    search, per_image = random_search(collection, seed), [1, 3][seed // 8]
    segments = collection.index.segments
    scopes = [Scope(segment, np.full(len(segment), per_image)) for segment in segments]
    # Twice over, so that the second copy starts from the threshold that the first has set.
    found, proven, _ = scan(search.scorer, scopes * 2, search.catalogue.tables * 2, 10)
    assert proven
    wanted = sorted(2 * unpruned_costs(search, per_image))[:10]
    assert sorted(each.cost for each in found)[:10] == pytest.approx(wanted, abs=1e-12)


@pytest.mark.parametrize("seed", range(4))
def test_a_guess_misled_by_the_first_images_changes_no_cost(collection, seed):
    search, (segment,) = random_search(collection, seed), collection.index.segments
    (table,), whole = search.catalogue.tables, [Scope(segment, np.full(len(segment), 5))]
    wanted = scan(search.scorer, whole, [table], 25).found
    order = dict.fromkeys(each.target.item for each in sorted(wanted))
    order |= dict.fromkeys(range(len(segment)))
    best_first = [Scope(segment, 5 * (np.arange(len(segment)) == item)) for item in order]
    found = scan(search.scorer, best_first, [table] * len(order), 25).found
    assert sorted(each.cost for each in found) == sorted(each.cost for each in wanted)


def test_terms_add_up_to_the_distance(collection):
    for seed in range(1, 5):
        for hit in collection.run(random_request(collection, seed)):
            assert sum(sum(match.terms.values()) for match in hit.regions) == pytest.approx(
                hit.distance, abs=1e-5
            )


def test_results_depend_on_neither_order_nor_threads_nor_top(collection):
    query = IMAGES["03"][::-1], labelled(disc(*SPOTS[0], SHAPE), disc(*SPOTS[1], SHAPE))
    backwards = Collection.from_arrays(dict(reversed(IMAGES.items())), collection.settings)
    with ThreadPoolExecutor(2) as executor:
        other = backwards.search(*query, top=40, executor=executor)
    wanted = [(hit.key, hit.distance) for hit in collection.search(*query, top=12)]
    assert [(hit.key, hit.distance) for hit in other[:12]] == wanted


def test_ties_break_by_path(collection):
    twins = Collection.from_arrays(dict.fromkeys("cab", IMAGES["00"]), collection.settings)
    hits = twins.search(IMAGES["01"], labelled(disc(*SPOTS[1], SHAPE)), top=2)
    assert [str(hit.path) for hit in hits] == ["a", "b"]


def test_stop_ends_a_search(collection):
    stop = threading.Event()
    stop.set()
    with pytest.raises(StoppedError):
        collection.run(random_request(collection, 2), stop=stop)
