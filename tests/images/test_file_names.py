"""Which part of a file's name is its channel or its slice."""

import pytest

from napari_bpt_retrieval.engine.errors import SettingsError
from napari_bpt_retrieval.engine.images import checked_grouping, name_parts

FIRST, SECOND = "E94C24BD-45E4-450A-9919-257C714278F7", "607EE13F-AB5E-4E8C-BC4B-52E1118E7723"


@pytest.mark.parametrize(
    ("one", "other", "channels", "slices"),
    [
        (f"p_E07_s1_w1{FIRST}.tif", f"p_E07_s1_w2{SECOND}.tif", ("w1", "w2"), None),
        (f"p_C01_w1_{FIRST}.TIF", f"p_C01_w2_{SECOND}.tif", ("w1", "w2"), None),
        ("p_A01_w1.tif", "p_A01_w2.tif", ("w1", "w2"), None),
        ("e_w1DAPI_s2_t3.TIF", "e_w2CSU_488_s2_t3.TIF", ("DAPI", "CSU_488"), None),
        ("e_w1DAPI_z1.tif", "e_w2FITC_z2.tif", ("DAPI", "FITC"), (1, 2)),
        ("AS_091_D03f00d0.tif", "AS_091_D03f00d2.tif", ("d0", "d2"), None),
        (
            "r01c02f01p01-ch1sk1fk1fl1.tiff",
            "r01c02f01p02-ch2sk1fk1fl1.tiff",
            ("ch1", "ch2"),
            (1, 2),
        ),
        ("B03_T0001F001L01A01Z01C01.tif", "B03_T0001F001L01A02Z02C02.tif", ("C01", "C02"), (1, 2)),
        ("GFP line_z00_ch00.tif", "GFP line_z11_ch01.tif", ("ch00", "ch01"), (0, 11)),
        ("a_CH1_DAPI.tif", "a_CH2_GFP.tif", ("DAPI", "GFP"), None),
        ("a_xy01z1c1.tif", "a_xy01z2c2.tif", ("c1", "c2"), (1, 2)),
        ("a_s1c1_ORG.tif", "a_s1c2_ORG.tif", ("c1", "c2"), None),
        ("C1-cells.tif", "C2-cells.tif", ("C1", "C2"), None),
        (
            "A - 1(fld 1 wv UV - DAPI).tif",
            "A - 1(fld 1 wv Blue - FITC).tif",
            ("UV - DAPI", "Blue - FITC"),
            None,
        ),
        ("img_000000003_DAPI_000.tif", "img_000000003_GFP_001.tif", ("DAPI", "GFP"), (0, 1)),
        (
            "img_channel000_time01_z000.tif",
            "img_channel001_time01_z001.tif",
            ("channel000", "channel001"),
            (0, 1),
        ),
        ("H2B-GFP_01_DAPI.ome.tif", "H2B-GFP_01_mCherry.ome.tif", ("DAPI", "mCherry"), None),
        ("DAPI 3.png", "Alexa Fluor 488 3.png", ("DAPI", "Alexa Fluor 488"), None),
        ("embryo_z9.tif", "embryo_z10.tif", ("", ""), (9, 10)),
    ],
)
def test_files_of_one_field(one, other, channels, slices):
    first, second = name_parts(one), name_parts(other)
    assert first.field == second.field
    assert (first.channel_name, second.channel_name) == channels
    assert (first.z, second.z) == (slices or (None, None))


@pytest.mark.parametrize(
    ("one", "other"),
    [
        ("img_001.tif", "img_002.tif"),
        ("a_t001.tif", "a_t002.tif"),
        ("a_t1_w1.tif", "a_t2_w2.tif"),
        ("a_GFPHistone_0000.tif", "a_GFPHistone_0001.tif"),
        ("plate_C01.tif", "plate_C02.tif"),
        ("r01c01.tif", "r01c02.tif"),
        ("mouse_d0.tif", "mouse_d1.tif"),
        ("a_w10.tif", "a_w11.tif"),
        ("batch1.tif", "batch2.tif"),
        ("liz1.tif", "liz2.tif"),
        ("C1-01.tif", "C2-01.tif"),
        ("GFP_01_DAPI.tif", "RFP_01_DAPI.tif"),
        ("1/a_w1.tif", "2/a_w2.tif"),
    ],
)
def test_files_of_separate_images(one, other):
    first, second = name_parts(one), name_parts(other)
    assert first is None or second is None or first.field != second.field


def test_a_pattern_takes_the_place_of_the_conventions():
    pattern = r"_c(?P<channel>\d)_s(?P<z>\d+)(?P<ignore>-\w+)"
    first, second = (name_parts(name, pattern) for name in ("a_c1_s4-x.tif", "a_c2_s5-yy.tif"))
    assert (first.field, first.channel_name, first.z) == (second.field, "ch1", 4)
    assert name_parts("a_w1.tif", pattern) is None
    assert name_parts("a_w1.tif", "off") is None


@pytest.mark.parametrize("grouping", ["(?P<channel>", r"_c\d", "on"])
def test_a_bad_pattern_is_explained(grouping):
    with pytest.raises(SettingsError, match="grouping"):
        checked_grouping(grouping)
