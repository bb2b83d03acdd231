"""Whatever the files are like, hits lie on their objects."""

import imageio.v3 as iio
import numpy as np
import pytest
from helpers import iou
from image_files import disc, noise, write, write_ome_zarr, write_turned
from painted_scenes import BLUE, GROUND, ORANGE, SHAPE, objects, scene
from PIL import Image

from napari_bpt_retrieval import Collection, IndexSettings, RetrievalError, SearchSettings
from napari_bpt_retrieval.images import reorient

DISC = objects(0) == 1


def build(folder, **settings):
    return Collection.build(folder, settings=IndexSettings(**settings))


def assert_finds_the_discs(results, count=4):
    """The best hits are the discs of the scenes that the files' names begin with."""
    best = results[:count]
    assert len({hit.path for hit in best}) == count
    for hit in best:
        assert iou(hit.mask(), objects(int(hit.path.name[0])) == 1) > 0.9, hit.path


def hits_by_file(results):
    found = {}
    for hit in results:
        found.setdefault(hit.path.name, []).append((hit.distance, hit.box, hit.crop().tobytes()))
    return found


def test_lossless_formats_give_the_same_hits(tmp_path):
    pixels = scene(1)
    for name in ("a.png", "b.BMP", "c.webp", "d.npy", "e.TIF"):
        write(tmp_path / name, pixels)
    write(tmp_path / "f.tiff", pixels, compression="lzw", tile=(32, 32))
    write(tmp_path / "g.png", np.dstack([pixels, np.full(SHAPE, 255, np.uint8)]))
    write_turned(tmp_path / "h.png", pixels, 6)
    found = hits_by_file(build(tmp_path).search(scene(0), DISC, top=99, per_image=3))
    assert len(found) == 8
    assert all(hits == found["a.png"] for hits in found.values())


def test_grey_saved_as_rgb_gives_the_same_hits_as_grey(tmp_path):
    grey = scene(1, (40, 200, 110))
    write(tmp_path / "a.png", grey)
    write(tmp_path / "b.png", np.dstack([grey] * 3))
    results = build(tmp_path).search(scene(0, (40, 200, 110)), DISC, per_image=3)
    assert hits_by_file(results)["a.png"] == hits_by_file(results)["b.png"]


def test_palette_cmyk_and_lossy_files_are_searched(tmp_path):
    Image.fromarray(scene(0)).quantize(16).save(tmp_path / "0.gif")
    Image.fromarray(scene(1)).quantize(16).save(tmp_path / "1.tif")
    Image.fromarray(scene(2)).convert("CMYK").save(tmp_path / "2.jpg", quality=95)
    Image.fromarray(scene(3)).save(tmp_path / "3.webp", quality=95)
    assert_finds_the_discs(build(tmp_path).search(scene(0), DISC))


def test_one_bit_files_are_searched(tmp_path):
    for number in range(4):
        Image.fromarray(objects(number) > 0).save(tmp_path / f"{number}.png")
    assert_finds_the_discs(build(tmp_path).search(objects(0) > 0, DISC))


@pytest.mark.parametrize("convert", [lambda a: a, lambda a: a / 255, lambda a: a.astype("f4")])
@pytest.mark.parametrize("values", [(GROUND, ORANGE, BLUE), (20, 90, 50)])
def test_an_array_queries_like_its_file(tmp_path, values, convert):
    for number in range(4):
        write(tmp_path / f"{number}.png", scene(number, values))
    collection = build(tmp_path)
    by_file = collection.search(tmp_path / "0.png", DISC, top=4)
    by_array = collection.search(convert(scene(0, values)), DISC, top=4)
    assert [hit.path for hit in by_array] == [hit.path for hit in by_file]
    assert [hit.distance for hit in by_array] == pytest.approx(
        [hit.distance for hit in by_file], abs=2e-3
    )


def test_layout_and_masks_are_upright_whatever_the_exif_tag(tmp_path):
    for orientation in range(1, 9):
        write_turned(tmp_path / f"{orientation}.jpg", scene(0), orientation, quality=95)
    collection = build(tmp_path)
    stored = reorient(objects(0), 6, back=True)
    for image, labels in [(scene(0), objects(0)), (tmp_path / "6.jpg", stored)]:
        results = collection.search(image, labels, per_image=1)
        assert len(results) == 8
        for hit in results:
            assert min(iou(hit.mask() == label, objects(0) == label) for label in (1, 2)) > 0.9


@pytest.mark.parametrize("zoom", [1, 12])
@pytest.mark.parametrize("kind", ["alpha", "nan"])
def test_transparent_and_nan_pixels_are_in_no_mask(tmp_path, kind, zoom):
    def enlarged(array):
        return array.repeat(zoom, axis=0).repeat(zoom, axis=1)

    pixels, wanted = enlarged(scene(0)), enlarged(DISC)
    hidden = disc(wanted.shape, (30 * zoom, 42 * zoom), 7 * zoom)  # a bite out of the disc
    hidden[29 * zoom, 25 * zoom] = hidden[80 * zoom :] = True
    if kind == "alpha":
        write(tmp_path / "a.png", np.dstack([pixels, ~hidden * np.uint8(255)]))
    else:
        write(tmp_path / "a.tif", np.where(hidden, np.nan, pixels[..., 0]).astype("f4"))
    query = enlarged(scene(1)), enlarged(objects(1) == 1)
    if kind == "nan":
        query = query[0][..., 0].astype("f4"), query[1]
    results = build(tmp_path).search(*query, top=30)
    assert iou(results[0].mask(), wanted & ~hidden) > 0.9
    assert not any(hit.mask()[hidden].any() for hit in results)


def test_paint_on_nothing_is_refused(tmp_path):
    path = write(tmp_path / "a.png", np.dstack([scene(0), ~DISC * np.uint8(255)]))
    with pytest.raises(RetrievalError, match="transparent"):
        build(tmp_path).search(path, DISC)


@pytest.mark.parametrize(
    ("values", "dtype", "grain"),
    [
        ((33_000, 37_000, 35_000), "uint16", 40),
        ((100, 130, 115), "uint16", 1),
        ((-2000, 1500, -300), "int16", 40),
        ((1e-6, 9e-6, 5e-6), "float32", 1e-7),
    ],
)
def test_deep_values_with_offsets_and_hot_pixels(tmp_path, values, dtype, grain):
    for number in range(4):
        pixels = scene(number, values, dtype, grain)
        pixels[number::31, 3::37] = np.iinfo(dtype).max if dtype != "float32" else 1
        write(tmp_path / f"{number}.tif", pixels)
    assert_finds_the_discs(build(tmp_path).search(tmp_path / "0.tif", DISC))


def test_dim_and_bright_stay_different_unless_each_image_is_scaled(tmp_path):
    write(tmp_path / "bright.tif", scene(0, (100, 4100, 2100), "uint16", 40))
    write(tmp_path / "dim.tif", scene(0, (100, 500, 300), "uint16", 4))

    def gap(**settings):
        results = build(tmp_path, **settings).search(tmp_path / "bright.tif", DISC, per_image=1)
        return results[1].distance - results[0].distance

    assert gap(per_image_scaling=True) < gap() / 5


def test_a_much_brighter_newcomer_brings_an_announced_rebuild(tmp_path):
    write(tmp_path / "0.tif", scene(0, (100, 500, 300), "uint16"))
    build(tmp_path)
    write(tmp_path / "1.tif", scene(1, (1000, 5000, 3000), "uint16"))
    collection = Collection.build(tmp_path)
    assert "outside" in " ".join(collection.index.notices)
    assert_finds_the_discs(collection.search(tmp_path / "1.tif", objects(1) == 1), count=1)


def test_a_folder_may_mix_depths_and_grey_with_colour(tmp_path):
    write(tmp_path / "0.png", scene(0, (10, 245, 120)))
    write(tmp_path / "1.tif", scene(1, (160, 3920, 1920), "uint16", 40))
    write(tmp_path / "2.npy", scene(2, (0.04, 0.96, 0.47), "float64", 0.01))
    write(tmp_path / "3.png", scene(3, ((10, 12, 10), (245, 243, 245), (120, 120, 130))))
    write(tmp_path / "colour.png", scene(0))
    collection = build(tmp_path)
    assert_finds_the_discs(collection.search(tmp_path / "1.tif", objects(1) == 1))
    assert collection.search(scene(1), objects(1) == 1)[0].path.name == "colour.png"


def fluorescence(number, gfp=(50, 50, 50)):
    dapi = scene(number, (200, 3000, 1500), "uint16", 30)
    busy = noise(12, 16, dtype=np.uint16, seed=number).repeat(8, axis=0).repeat(8, axis=1)
    return np.stack([busy, dapi, scene(number, gfp, "uint16")])


NAMED = {"axes": "CYX", "Channel": {"Name": ["busy", "DAPI", "GFP"]}}


@pytest.mark.parametrize("channels", [("DAPI",), (1,)])
def test_a_chosen_channel_gives_the_hits_of_that_channel_alone(tmp_path, channels):
    for folder in ("all", "alone"):
        (tmp_path / folder).mkdir()
    for number in range(4):
        write(tmp_path / f"all/{number}.ome.tif", fluorescence(number), metadata=NAMED)
        write(tmp_path / f"alone/{number}.ome.tif", fluorescence(number)[1])
    expected = build(tmp_path / "alone").search(fluorescence(0)[1], DISC)
    assert_finds_the_discs(expected)
    collection = build(tmp_path / "all", channels=channels)
    pixels = fluorescence(0)
    for image in (tmp_path / "all/0.ome.tif", pixels, np.dstack(pixels), pixels[1]):
        assert hits_by_file(collection.search(image, DISC)) == hits_by_file(expected)


def test_channel_weights_decide_what_counts(tmp_path):
    names = {"axes": "CYX", "Channel": {"Name": ["DAPI", "GFP"]}}

    def field(number, dapi, gfp):
        return np.stack([scene(number, (50, level, 50), "uint16") for level in (dapi, gfp)])

    write(tmp_path / "same-dapi.ome.tif", field(1, 900, 300), metadata=names)
    write(tmp_path / "same-gfp.ome.tif", field(1, 300, 900), metadata=names)
    collection = build(tmp_path)
    for ignored, expected in [("GFP", "same-dapi.ome.tif"), ("DAPI", "same-gfp.ome.tif")]:
        settings = SearchSettings(channel_weights={ignored: 0})
        assert (
            collection.search(field(0, 900, 900), DISC, settings=settings)[0].path.name == expected
        )
    with pytest.raises(RetrievalError, match="channel"):
        collection.search(field(0, 900, 900)[0], DISC)


def test_a_hit_in_a_stack_names_its_plane(tmp_path):
    stack = noise(2, 3, *SHAPE, dtype=np.uint16) // 2048 + 200
    stack[0, 1], stack[1, 2] = (scene(n, (200, 3000, 1500), "uint16", 30) for n in (0, 1))
    path = write(tmp_path / "a.tif", stack, imagej=True, metadata={"axes": "TZYX"})
    write_ome_zarr(tmp_path / "b.ome.zarr", stack, "tzyx")
    labels = np.zeros(stack.shape, np.uint8)
    labels[0, 1] = DISC
    collection = build(tmp_path)
    results = collection.search(
        path, labels, top=4, per_image=1, settings=SearchSettings(planes=True)
    )
    assert len(collection) == 12
    assert [(hit.path.name[0], hit.plane) for hit in results] == [
        ("a", (0, 1)),
        ("b", (0, 1)),
        ("a", (1, 2)),
        ("b", (1, 2)),
    ]
    assert iou(results[3].mask(), objects(1) == 1) > 0.9


def test_one_stack_in_memory_can_be_the_collection():
    stack = np.stack([scene(number, (40, 200, 110)) for number in range(4)])
    results = Collection.from_arrays({"stack": stack}).search(stack[0], DISC, top=4)
    assert sorted(hit.plane for hit in results) == [(0,), (1,), (2,), (3,)]
    assert all(iou(hit.mask(), objects(hit.plane[0]) == 1) > 0.9 for hit in results)


def test_ambiguous_files_name_the_setting_that_settles_them(tmp_path):
    write(tmp_path / "0.npy", fluorescence(0)[1:])
    write(tmp_path / "1.tif", fluorescence(1)[1:], metadata=None)
    guessed = build(tmp_path)
    assert "axes" in guessed.skipped["0.npy"]
    assert "axes" in guessed.info().guesses["1.tif"]
    settled = build(tmp_path, axes="CYX")
    assert (dict(settled.skipped), dict(settled.info().guesses)) == ({}, {})
    assert_finds_the_discs(settled.search(tmp_path / "0.npy", DISC), count=2)


@pytest.fixture(scope="module")
def photo(tmp_path_factory):
    """A 24-megapixel JPEG with a large disc and a small one, indexed at the default detail."""
    shape = (4000, 6000)
    large, small = disc(shape, (1500, 4100), 600), disc(shape, (3000, 900), 12)
    pixels = np.array([GROUND, ORANGE], np.uint8)[(large | small).view(np.uint8)]
    path = write(tmp_path_factory.mktemp("photo") / "a.jpg", pixels, quality=92)
    return build(path.parent), path, large, small


def test_a_large_photo_gives_a_full_size_mask_with_smooth_edges(photo):
    collection, path, large, _ = photo
    hit = collection.search(iio.imread(path)[::-1], large[::-1])[0]
    mask = hit.mask()
    assert not hit.is_example
    assert collection.info().item_count == 1
    assert iou(mask, large) > 0.99
    # Where the edge runs diagonally, a mask of blocks would stand still for six rows at a time.
    edge = mask[1000:1150].argmax(axis=1)
    assert np.abs(np.diff(edge)).max() <= 4
    assert (np.diff(edge) != 0).mean() > 0.5


def test_paint_finer_than_the_index_names_the_setting(photo):
    collection, path, _, small = photo
    with pytest.raises(RetrievalError, match=r"smallest.object") as caught:
        collection.search(path, small)
    assert 10 <= caught.value.smallest_object <= 25


@pytest.mark.parametrize(("smallest", "radius"), [(10, 14), (10, 78), (20, 40)])
def test_no_target_is_lost_or_doubled_at_a_seam(tmp_path, smallest, radius):
    """Discs step through every position relative to the seams, which cross in the middle."""
    side, pitch = 120 * smallest, 2 * radius + 2 * smallest + 1
    places = range(radius + smallest, side - radius - smallest, pitch)
    centres = [(row, column) for row in places for column in places if abs(row - column) <= pitch]
    truth = np.zeros((side, side), np.uint16)
    for number, centre in enumerate(centres, start=1):
        truth[disc(truth.shape, centre, radius)] = number
    pixels = (np.where(truth, 180, 40) + noise(side, side) % 8).astype(np.uint8)
    path = write(tmp_path / "a.tif", pixels, tile=(256, 256), compression="zlib")
    collection = build(tmp_path, smallest_object=smallest)
    results = collection.search(path, truth == 1, top=len(centres) + 20)
    assert collection.info().item_count == 5
    covered = sum((hit.mask() > 0).astype(np.uint16) for hit in results)
    assert covered.max() == 1
    found = set()
    for hit in results[: len(centres)]:
        number = np.bincount(truth[hit.mask() > 0]).argmax()
        assert iou(hit.mask(), truth == number) > 0.9
        found.add(number)
    assert found == set(range(1, len(centres) + 1))


@pytest.mark.parametrize("zoom", [1, 12])
def test_segmented_objects_are_regions_with_their_own_outlines(tmp_path, zoom):
    """The segmentation halves each disc, which nothing in the pixels suggests."""
    for folder in ("images", "masks"):
        (tmp_path / folder).mkdir()
    masks = {}
    for number in range(3):
        labels = objects(number).astype(np.uint16) * 100
        middle = round(np.argwhere(labels == 100)[:, 1].mean())
        labels[:, middle:][labels[:, middle:] == 100] = 7
        masks[f"{number}.png"] = labels = labels.repeat(zoom, axis=0).repeat(zoom, axis=1)
        write(tmp_path / f"images/{number}.png", scene(number).repeat(zoom, 0).repeat(zoom, 1))
        write(tmp_path / f"masks/{number}_cp_masks.png", labels)
    collection = build(tmp_path / "images", segmentations=tmp_path / "masks")
    query = tmp_path / "images/0.png", masks["0.png"] == 7
    only = collection.search(*query, top=99, settings=SearchSettings(objects_only=True))
    assert len(only) == 9
    by_size = SearchSettings(exact_paint=True, weights={"size": 20})
    for hit in [*only, collection.search(*query, settings=by_size)[1]]:
        labels = masks[hit.path.name]
        best = max(iou(hit.mask(), labels == value) for value in (7, 100, 200))
        assert best >= (1 if zoom == 1 else 0.97), hit
