"""Each measurement of a drawn shape is near its true value."""

import math

import numpy as np
import pytest
import shapely
from scipy import ndimage
from skimage.measure import regionprops

from napari_bpt_retrieval import Mask
from napari_bpt_retrieval.engine.export.placing import trace_polygons
from napari_bpt_retrieval.engine.images import PlaneInfo
from napari_bpt_retrieval.engine.measuring.naming import parse_groups
from napari_bpt_retrieval.engine.measuring.shapes import measure_flat, measure_volume
from napari_bpt_retrieval.frontend import Stack


def ellipsoid(radii, spacing):
    axes = [
        (np.arange(-(n := int(r / s) + 3), n) + 0.3) * s / r
        for r, s in zip(radii, spacing, strict=True)
    ]
    return Mask.around((sum(each**2 for each in np.ix_(*axes)) <= 1).view(np.uint8))


@pytest.mark.parametrize("size", [(0.5, 0.5), (0.5, 0.25), (0.2, 0.6)])
@pytest.mark.parametrize(("a", "b"), [(15, 15), (20, 10)])
def test_an_ellipse_has_its_true_shape_on_any_pixels(size, a, b):
    info = PlaneInfo((), "", (999, 999), False, ("grey",), "uint8", size, 1)
    row = measure_flat(ellipsoid((a, b), size), info)
    assert row["area_um2"] == pytest.approx(math.pi * a * b, rel=0.01)
    assert (row["major_axis_um"], row["minor_axis_um"]) == pytest.approx((2 * a, 2 * b), rel=0.02)
    assert row["eccentricity"] ** 2 == pytest.approx(1 - (b / a) ** 2, abs=0.02)
    ramanujan = math.pi * (3 * (a + b) - math.sqrt((3 * a + b) * (a + 3 * b)))
    assert row["perimeter_um"] == pytest.approx(ramanujan, rel=0.05)


def random_masks(count):
    """Specks, lines, blobs with holes, and scattered pieces, some with empty rows around them."""
    random = np.random.default_rng(0)
    for _ in range(count):
        field = ndimage.gaussian_filter(
            random.random(random.integers(1, 24, 2)), random.uniform(0, 2)
        )
        yield field >= np.quantile(field, random.random())


def test_flat_measurements_are_scikit_images():
    info = PlaneInfo((), "", (23, 23), False, ("grey",), "uint8", None, 1)
    for mask in random_masks(500):
        row = measure_flat(Mask((0, 0, *mask.shape), mask.view(np.uint8)), info)
        (region,) = regionprops(mask.view(np.uint8))
        assert tuple(row[edge] for edge in ("top", "left", "bottom", "right")) == region.bbox
        assert (row["area_px"], row["solidity"]) == (region.area, region.solidity)
        assert row["on_border"] == (0 in region.bbox or 23 in region.bbox)
        names = "centre_row centre_column perimeter_px major_axis_px minor_axis_px eccentricity"
        axes = region.axis_major_length, region.axis_minor_length
        assert [row[name] for name in names.split()] == pytest.approx(
            [*region.centroid, region.perimeter, *axes, region.eccentricity], abs=1e-5
        )


def test_outlines_are_valid_and_enclose_exactly_the_mask():
    for mask in random_masks(300):
        whole = shapely.MultiPolygon(
            [(shell, holes) for shell, *holes in trace_polygons(mask, 5, 7)]
        )
        rows, columns = np.indices(mask.shape)
        assert whole.is_valid
        assert whole.area == mask.sum()
        np.testing.assert_array_equal(shapely.contains_xy(whole, columns + 7.5, rows + 5.5), mask)


@pytest.mark.parametrize("spacing", [(0.5, 0.5, 0.5), (1.5, 0.3, 0.3), (1.0, 0.5, 0.25)])
@pytest.mark.parametrize("radii", [(10, 10, 10), (20, 10, 10), (10, 10, 20)])
def test_a_spheroid_has_its_true_surface_and_sphericity(spacing, radii):
    row = measure_volume(
        ellipsoid(radii, spacing), Stack("", (), 0, 999, (999, 999), spacing[1:], spacing[0])
    )
    surface, sphericity = (400 * math.pi, 1) if max(radii) == 10 else (2147.8, 0.929)
    assert row["volume_um3"] == pytest.approx(4 / 3 * math.pi * math.prod(radii), rel=0.02)
    assert row["surface_area_um2"] == pytest.approx(surface, rel=0.04)
    assert row["sphericity"] == pytest.approx(sphericity, abs=0.04)


def test_a_volume_without_a_z_spacing_has_no_shape():
    row = measure_volume(
        ellipsoid((5, 5, 5), (1, 1, 1)), Stack("", (), 0, 99, (99, 99), (1, 1), None)
    )
    assert row["sphericity"] is row["surface_area_um2"] is row["volume_um3"] is None


@pytest.mark.parametrize(
    ("path", "scene", "expected"),
    [
        ("p1/exp_B03_s2_w1.tif", "", ("p1", "B03", 2, None)),
        ("TimePoint_4/exp_F11_s1.TIF", "", ("TimePoint_4", "F11", 1, 4)),
        ("r02c03f04p01-ch1sk5fk1fl1.tiff", "", (None, "B03", 4, 5)),
        ("plate_C07_T0002F003L01A01Z01C01.tif", "", (None, "C07", 3, 2)),
        ("B - 03(fld 2 wv DAPI - DAPI).tif", "", (None, "B03", 2, None)),
        ("MFGTMP_A01f05d0.tif", "", (None, "A01", 5, None)),
        ("F03/image.png", "", ("F03", "F03", None, None)),
        ("plate.zarr", "D12 field 0", (None, "D12", 0, None)),
        ("DSC_0042.jpg", "", (None, None, None, None)),
        ("rat3_data10.png", "", (None, None, None, None)),
    ],
)
def test_names_tell_their_groups(path, scene, expected):
    assert tuple(parse_groups(path, scene).values()) == expected
