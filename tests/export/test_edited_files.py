"""However a saved search or a manifest was damaged, it works or gets a refusal of one line."""

import io
import json
import shutil
import zipfile
from pathlib import Path

import numpy as np
import pytest
from helpers import run_saved
from image_files import write
from painted_scenes import objects, scene

from napari_bpt_retrieval import Collection, RetrievalError

RELEASED = Path(__file__).parents[1] / "released/format-1/default"
ODD_VALUES = [
    None,
    True,
    0,
    -1,
    3,
    1.5,
    1e300,
    float("nan"),
    2**70,
    "",
    "x\ny",
    [],
    [[]],
    {},
    [1, 2],
]


def places_in(tree):
    keys = tree if isinstance(tree, dict) else range(min(len(tree), 4))
    for key in keys:
        yield tree, key
        if isinstance(tree[key], dict | list):
            yield from places_in(tree[key])


def edited(text, random):
    """JSON with one value replaced or taken out."""
    tree = json.loads(text)
    places = list(places_in(tree))
    parent, key = places[random.integers(len(places))]
    if random.random() < 0.2:
        del parent[key]
    else:
        parent[key] = ODD_VALUES[random.integers(len(ODD_VALUES))]
    return json.dumps(tree).encode()


def garbled(data, random):
    """Bytes with one flipped, or cut off."""
    at = int(random.integers(len(data)))
    flipped = data[:at] + bytes([data[at] ^ 1 << int(random.integers(8))]) + data[at + 1 :]
    return flipped if random.random() < 0.8 else data[:at]


def with_edited_header(data, random):
    packed = io.BytesIO()
    with zipfile.ZipFile(io.BytesIO(data)) as old, zipfile.ZipFile(packed, "w") as new:
        for name in old.namelist():
            member = old.read(name)
            new.writestr(name, edited(member, random) if name == "search.json" else member)
    return packed.getvalue()


def outcome(search):
    """What was found, or None after a proper refusal."""
    try:
        return [(hit.path, hit.box, hit.grade, hit.distance) for hit in search()]
    except RetrievalError as error:
        refusal = str(error)
    assert "\n" not in refusal
    return None


@pytest.fixture(scope="module")
def collection(tmp_path_factory):
    folder = tmp_path_factory.mktemp("photos")
    for number in range(2):
        write(folder / f"{number}.png", scene(number))
    return Collection.build(folder)


@pytest.mark.parametrize("damage", [garbled, with_edited_header])
def test_a_damaged_saved_search_never_finds_other_hits(collection, tmp_path, damage):
    file, random = tmp_path / "a.bptsearch", np.random.default_rng(0)
    results = collection.search(scene(0), objects(0) == 1, top=3)
    results.refine([results[1]], [results[2]]).save(file)
    whole, expected = file.read_bytes(), outcome(lambda: run_saved(collection, file))
    assert expected
    for _ in range(200):
        file.write_bytes(damage(whole, random))
        assert outcome(lambda: run_saved(collection, file)) in (expected, None)


def test_an_edited_search_of_format_1_runs_or_is_refused(tmp_path):
    root = shutil.copytree(RELEASED, tmp_path / "stored")
    collection, file = Collection.open(root / "coins"), root / "coins.bptsearch"
    whole, random = file.read_bytes(), np.random.default_rng(0)
    outcomes = []
    for _ in range(200):
        file.write_bytes(with_edited_header(whole, random))
        outcomes.append(outcome(lambda: run_saved(collection, file)))
    assert any(outcomes)
    assert None in outcomes


@pytest.mark.parametrize("damage", [garbled, edited])
def test_a_damaged_manifest_never_finds_other_hits(collection, tmp_path, damage):
    folder = shutil.copytree(collection.folder, tmp_path / "photos")
    file, random = folder / ".bpt-index/bpt-index.json", np.random.default_rng(0)

    def search():
        return Collection.open(folder).search(scene(0), objects(0) == 1, top=3)

    whole, expected = file.read_bytes(), outcome(search)
    assert expected
    for _ in range(200):
        file.write_bytes(damage(whole, random))
        assert outcome(search) in (expected, None)
