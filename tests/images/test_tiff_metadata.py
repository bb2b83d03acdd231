"""A TIFF's scale, names and values come from wherever its maker put them, past its previews."""

import json
import struct

import numpy as np
import pytest
import tifffile
from image_files import noise, write, write_ome_zarr
from vendor_files import write_ome_set

from napari_bpt_retrieval.engine.images import open_source

PLANE = noise(20, 30, dtype=np.uint16)
STACK = noise(3, 2, 20, 30, dtype=np.uint16)
RGB = noise(240, 320, 3)

METASERIES = """<MetaData><prop id="ApplicationName" type="string" value="MetaMorph"/><PlaneInfo>
<prop id="spatial-calibration-state" type="bool" value="{}"/>
<prop id="spatial-calibration-x" type="float" value="0.25"/>
<prop id="spatial-calibration-y" type="float" value="0.5"/>
<prop id="spatial-calibration-units" type="string" value="um"/>
<custom-prop id="_IllumSetting_" type="string" value="FITC"/></PlaneInfo></MetaData>"""


def tag(code, text):
    return {"extratags": [(code, "B", len(text.encode("cp1252")), text.encode("cp1252"), True)]}


def imagej(text, resolution, unit):
    return {
        "description": f"ImageJ=1.54f\n{text}\n",
        "resolution": resolution,
        "resolutionunit": unit,
    }


def micro_manager(**stated):
    return {"extratags": [(51123, "s", 0, json.dumps(stated), True)]}


@pytest.mark.parametrize(
    ("options", "size"),
    [
        (
            {"description": "Aperio Image Library\r\n30x20|MPP = 0.4990", "tile": (16, 16)},
            (0.499,) * 2,
        ),
        ({"description": METASERIES.format("on"), "software": "MetaSeries"}, (0.5, 0.25)),
        ({"description": METASERIES.format("off"), "software": "MetaSeries"}, None),
        (tag(34682, "[Scan]\r\nPixelWidth=2e-9\r\nPixelHeight=4e-9\r\n"), (0.004, 0.002)),
        (tag(34682, "[IRBeam]\r\nHFW=0.003\r\n"), (100, 100)),
        (tag(34682, "[User]\r\nName=x\r\n"), None),
        (tag(34118, "AP_IMAGE_PIXEL_SIZE\r\nImage Pixel Size = 2.5 nm\r\n"), (0.0025,) * 2),
        (tag(34118, "AP_WIDTH\r\nWidth = 6.0 µm\r\n"), (0.2, 0.2)),
        (micro_manager(PixelSizeUm=0.65), (0.65, 0.65)),
        (micro_manager(PixelSizeUm=0), None),
        (imagej("unit=um", (2e4, 2e4), "centimeter"), (0.5, 0.5)),
        (imagej("unit=um", (100, 100), "centimeter"), (100, 100)),
        (imagej("unit=micron", (2e4, 2e4), "centimeter"), (0.5, 0.5)),
        (imagej("unit=micron", (2, 2), "centimeter"), (0.5, 0.5)),
        (imagej("unit=micron", (2, 2), "inch"), (0.5, 0.5)),
        (imagej("unit=\\u00B5m\nyunit=nm", (2, 2), "none"), (0.0005, 0.5)),
        (imagej("unit=pixel", (2, 2), "none"), None),
    ],
)
def test_the_pixel_size_is_found_where_its_maker_puts_it(tmp_path, options, size):
    (info,) = open_source(write(tmp_path / "a.tif", PLANE, metadata=None, **options)).planes
    assert info.pixel_size == pytest.approx(size)


def test_metamorph_names_its_channel_by_the_light(tmp_path):
    options = {"description": METASERIES.format("on"), "software": "MetaSeries", "metadata": None}
    assert open_source(write(tmp_path / "a.tif", PLANE, **options)).planes[0].channel_names == (
        "FITC",
    )


def test_an_old_metamorph_file_has_a_pixel_size(tmp_path):
    # Its tag holds pairs of a number and a value, or of a number and where the value lies.
    start = 4096
    pairs = [3, 1, 4, start, 5, start, 6, start + 8]
    path = write(tmp_path / "a.tif", PLANE, metadata=None, extratags=[(33628, 5, 4, pairs, True)])
    content = path.read_bytes().replace(struct.pack("<HH", 33628, 5), struct.pack("<HH", 33628, 4))
    path.write_bytes(content.ljust(start, b"\0") + struct.pack("<III3s", 25, 4, 3, b"um"))
    assert open_source(path).planes[0].pixel_size == (6.25, 6.25)


@pytest.mark.parametrize(
    ("kind", "stated", "spacing"),
    [
        ("ome", {"PhysicalSizeZ": 300, "PhysicalSizeZUnit": "nm"}, 0.3),
        ("ome", {}, None),
        ("imagej", {"unit": "um", "spacing": -2.5}, 2.5),
        ("imagej", {"unit": "um", "zunit": "nm", "spacing": 300}, 0.3),
        ("imagej", {"unit": "um"}, 1.0),
        ("imagej", {"spacing": 2.5}, None),
    ],
)
def test_z_spacing(tmp_path, kind, stated, spacing):
    options = {kind: True, "metadata": {"axes": "ZCYX", **stated}, "resolution": (2, 2)}
    source = open_source(write(tmp_path / "a.tif", STACK, **options))
    assert (source.planes[0].z_axis, source.planes[0].z_spacing) == (0, pytest.approx(spacing))
    assert ("set z_spacing" in (source.notice or "")) == (stated == {"unit": "um"})


def test_a_time_series_has_no_z(tmp_path):
    metadata = {"axes": "TCYX", "PhysicalSizeZ": 1.0}
    info = open_source(write(tmp_path / "a.ome.tif", STACK, metadata=metadata)).planes[0]
    assert (info.z_axis, info.z_spacing) == (None, None)


@pytest.mark.parametrize(
    "labels",
    [["c:1/2 - a.czi #1", "c:2/2 - a.czi #1"], ["c:1/2 z:1/9", "c:2/2 z:1/9"], ["a.tif", "b.tif"]],
)
def test_fijis_slice_labels_are_not_channel_names(tmp_path, labels):
    path = write(
        tmp_path / "a.tif", STACK[0], imagej=True, metadata={"axes": "CYX", "Labels": labels}
    )
    assert open_source(path).planes[0].channel_names == ("channel 0", "channel 1")


@pytest.mark.parametrize(
    ("dtype", "options"),
    [
        (np.uint8, {"description": "ImageJ=1.54f\n", "metadata": None}),
        (np.uint8, {"ome": True}),
        (np.uint16, {"metadata": None}),
    ],
)
def test_measurements_are_as_stored_under_an_inverted_lookup_table(tmp_path, dtype, options):
    pixels = noise(20, 30, dtype=dtype)
    path = write(tmp_path / "a.tif", pixels, photometric="miniswhite", **options)
    np.testing.assert_array_equal(open_source(path).read().values[..., 0], pixels)


@pytest.mark.parametrize("tint", [(1, 1, 1), (0, 1, 0), (-1, -1, -1)])
def test_a_palette_that_only_tints_or_inverts_leaves_the_values(tmp_path, tint):
    table = np.array([np.arange(256)[::sign] * 257 if sign else np.zeros(256) for sign in tint])
    path = write(tmp_path / "a.tif", RGB[..., 0], colormap=table.astype(np.uint16), metadata=None)
    np.testing.assert_array_equal(open_source(path).read().values, RGB[..., :1])


@pytest.mark.parametrize(
    ("dtype", "text"),
    [
        ("float32", "-9999"),
        ("float32", "-3.4028234663852886e+38"),
        ("float32", "0.1"),
        ("uint16", "0"),
    ],
)
def test_a_no_data_value_is_no_pixel(tmp_path, dtype, text):
    pixels = (PLANE | 1).astype(dtype)
    pixels[:, :6] = float(text)
    source = open_source(write(tmp_path / "a.tif", pixels, extratags=[(42113, "s", 0, text, True)]))
    np.testing.assert_array_equal(source.read().valid, np.indices(pixels.shape)[1] >= 6)
    assert source.read(shape=(10, 15)).values.min() >= 0


def test_a_colour_is_no_data_only_if_all_its_primaries_are(tmp_path):
    pixels = np.array([[(0, 0, 0), (255, 0, 0)]], np.uint8)
    path = write(tmp_path / "a.tif", pixels, extratags=[(42113, "s", 0, "0", True)])
    assert open_source(path).read().valid.tolist() == [[False, True]]


@pytest.mark.parametrize(
    "extra", ["thumbnail", "label image", "a.vsi - macro image", "a.qptiff [label]"]
)
@pytest.mark.parametrize("extra_first", [False, True])
def test_a_slides_extras_are_no_images_and_cost_no_metadata(tmp_path, extra, extra_first):
    stated = {
        "axes": "CYX",
        "Name": "tissue",
        "PhysicalSizeX": 0.5,
        "Channel": {"Name": ["a", "b"]},
    }
    series = [(STACK[0], stated), (RGB, {"Name": extra})]
    with tifffile.TiffWriter(tmp_path / "a.ome.tif") as file:
        for pixels, metadata in series[:: -1 if extra_first else 1]:
            file.write(pixels, metadata=metadata)
    (info,) = open_source(tmp_path / "a.ome.tif").planes
    assert (info.plane, info.channel_names, info.pixel_size) == ((), ("a", "b"), (0.5, 0.5))


@pytest.mark.parametrize("preview_first", [False, True])
def test_an_unmarked_preview_page_is_no_image(tmp_path, preview_first):
    with tifffile.TiffWriter(tmp_path / "a.tif") as file:
        for pixels in [RGB, RGB[::5, ::5]][:: -1 if preview_first else 1]:
            file.write(pixels, metadata=None)
    np.testing.assert_array_equal(open_source(tmp_path / "a.tif").read().values, RGB)


def test_a_converted_slides_extras_are_no_images_in_zarr(tmp_path):
    import zarr

    root = tmp_path / "a.zarr"
    zarr.open_group(root, mode="w")
    (root / "OME").mkdir()
    names = ["label image", "left", "right", "macro image"]
    images = "".join(f'<Image Name="{name}"/>' for name in names)
    (root / "OME/METADATA.ome.xml").write_text(f"<OME>{images}</OME>")
    for number in range(4):
        write_ome_zarr(root / str(number), STACK[:, 0], "zyx")
    planes = open_source(root).planes
    assert [info.title for info in planes[::3]] == ["left z=0", "right z=0"]
    assert planes[0].z_spacing == 1.0


@pytest.mark.parametrize("holder", [None, "t0c0.ome.tif", "set.companion.ome"])
def test_any_file_of_an_ome_set_opens_the_whole_image(tmp_path, holder):
    write_ome_set(tmp_path, [(STACK, "t{}c{}.ome.tif".format)], holder=holder)
    source = open_source(tmp_path / "t1c1.ome.tif")
    assert [(info.plane, info.channel_names) for info in source.planes] == [
        ((t,), ("DAPI", "GFP")) for t in range(3)
    ]
    assert (source.home_plane, source.planes[0].pixel_size) == ((1,), (0.5, 0.5))
    for t in range(3):
        np.testing.assert_array_equal(source.read((t,)).values, np.dstack(STACK[t]))


@pytest.mark.parametrize("holder", [None, "p0.ome.tif"])
def test_a_position_with_a_file_of_its_own_is_an_image_of_its_own(tmp_path, holder):
    images = [(STACK[p, None], lambda t, c, p=p: f"p{p}.ome.tif") for p in range(3)]
    write_ome_set(tmp_path, images, holder=holder)
    source = open_source((tmp_path / "p2.ome.tif").rename(tmp_path / "renamed.ome.tif"))
    (info,) = source.planes
    assert (info.title, info.channel_names) == ("Pos2", ("DAPI", "GFP"))
    np.testing.assert_array_equal(source.read().values, np.dstack(STACK[2]))


def test_a_missing_file_of_an_ome_set_is_not_read_as_zeros(tmp_path):
    write_ome_set(tmp_path, [(STACK, "t{}c{}.ome.tif".format)])
    (tmp_path / "t1c1.ome.tif").unlink()
    source = open_source(tmp_path / "t0c0.ome.tif")
    both = ("DAPI", "GFP")
    assert [info.channel_names for info in source.planes] == [both, ("DAPI",), both]
    np.testing.assert_array_equal(source.read((1,)).values, STACK[1, 0, ..., None])


def test_a_stack_that_ends_early_is_left_out_beside_whole_ones(tmp_path):
    write_ome_set(tmp_path, [(STACK, "t{}z{}.ome.tif".format)])
    for file in tmp_path.iterdir():  # its two channels become two slices
        xml = tifffile.tiffcomment(file).replace('SizeZ="1" SizeC="2"', 'SizeZ="2" SizeC="1"')
        tifffile.tiffcomment(file, xml.replace("FirstC", "FirstZ"))
    (tmp_path / "t2z1.ome.tif").unlink()
    planes = open_source(tmp_path / "t0z0.ome.tif").planes
    assert [info.plane for info in planes] == list(np.ndindex(2, 2))


def test_an_ome_set_does_not_reach_out_of_its_folder(tmp_path):
    (tmp_path / "in").mkdir()
    write_ome_set(tmp_path / "in", [(STACK[:1], lambda t, c: ["a.ome.tif", "../b.ome.tif"][c])])
    assert open_source(tmp_path / "in/a.ome.tif").read().channel_names == ("DAPI",)


def test_an_ome_plate_names_well_and_field(tmp_path):
    path = write(tmp_path / "a.ome.tif", PLANE)
    well = '<Well Row="27" Column="2"><WellSample><ImageRef ID="Image:0"/></WellSample></Well>'
    tifffile.tiffcomment(
        path, tifffile.tiffcomment(path).replace("<Image ", f"<Plate>{well}</Plate><Image ")
    )
    assert open_source(path).planes[0].scene == "AB03 field 0"


def test_micro_managers_ndtiff(tmp_path):
    from ndstorage import NDTiffDataset

    summary = {"PixelSize_um": 0.5, "z-step_um": 2.0}
    dataset = NDTiffDataset(str(tmp_path), summary_metadata=summary, writable=True)
    for z, c in np.ndindex(3, 2):
        dataset.put_image({"z": z, "channel": ["DAPI", "GFP"][c]}, STACK[z, c], {"z": z})
    dataset.current_writer.reader.close()
    dataset.finish()
    dataset.close()
    source = open_source(next(tmp_path.rglob("*.tif")))
    info = source.planes[2]
    assert (info.channel_names, info.pixel_size, info.z_spacing) == (("DAPI", "GFP"), (0.5, 0.5), 2)
    np.testing.assert_array_equal(source.read((2,)).values, np.dstack(STACK[2]))


@pytest.mark.parametrize(
    ("stated", "names"),
    [
        (["DAPI", "CD3", "dapi"], ("DAPI", "CD3", "dapi 2")),
        (["DAPI", "DAPI 2", "DAPI"], ("DAPI", "DAPI 2", "DAPI 3")),
        (["DAPI", "", "CD8"], ("DAPI", "channel 1", "CD8")),
        (["a", "a", "a"], ("channel 0", "channel 1", "channel 2")),
    ],
)
def test_a_repeated_or_empty_name_costs_no_other_channel_its_own(tmp_path, stated, names):
    metadata = {"axes": "CYX", "Channel": {"Name": stated}}
    path = write(tmp_path / "a.ome.tif", STACK[:, 0], metadata=metadata)
    assert open_source(path).planes[0].channel_names == names
