"""Which part of a file's name is its channel or its slice."""

import pytest

from napari_bpt_retrieval.engine.errors import SettingsError
from napari_bpt_retrieval.engine.images.naming import (
    CONVENTIONS,
    DOUBTFUL,
    check_grouping,
    name_parts,
)

FIRST, SECOND = "E94C24BD-45E4-450A-9919-257C714278F7", "607EE13F-AB5E-4E8C-BC4B-52E1118E7723"


# For each row of the table: two files of one field, their channels' names, and their slices.
FIELDS = {
    "Cytation": [
        ("A1_01_1_2_DAPI_001.tif", "A1_01_2_2_Texas Red_001.tif", ("DAPI", "Texas Red"), None),
        ("B12_-1_1_1Z0_DAPI_003.tif", "B12_-1_2_1Z1_GFP_003.tif", ("DAPI", "GFP"), (0, 1)),
    ],
    "Opera": [
        (
            "r01c02f01p01-ch1sk1fk1fl1.tiff",
            "r01c02f01p02-ch2sk1fk1fl1.tiff",
            ("ch1", "ch2"),
            (1, 2),
        ),
        ("r01c01f01p01-ch01t01.tiff", "r01c01f01p03-ch02t01.tiff", ("ch01", "ch02"), (1, 3)),
    ],
    "Yokogawa": [
        ("B03_T0001F001L01A01Z01C01.tif", "B03_T0001F001L01A02Z02C02.tif", ("C01", "C02"), (1, 2))
    ],
    "Olympus": [
        ("a_C001Z001.tif", "a_C002Z002.tif", ("C001", "C002"), (1, 2)),
        ("a_C001T004.tif", "a_C002T004.tif", ("C001", "C002"), None),
    ],
    "IN Cell": [
        (
            "A - 1(fld 1 wv UV - DAPI).tif",
            "A - 1(fld 1 wv Blue - FITC).tif",
            ("UV - DAPI", "Blue - FITC"),
            None,
        ),
        ("A - 1(wv UV - DAPI z 1).tif", "A - 1(wv UV - DAPI z 2).tif", ("UV - DAPI",) * 2, (1, 2)),
    ],
    "Micro-Manager 1.4": [
        ("img_000000003_DAPI_000.tif", "img_000000003_GFP_001.tif", ("DAPI", "GFP"), (0, 1)),
        ("img_000000000_405_000.tif", "img_000000000_488_001.tif", ("ch405", "ch488"), (0, 1)),
    ],
    "ScanR": [
        (
            "A1--W00001--P00002--Z00000--T00000--Nuclei.tif",
            "A1--W00001--P00002--Z00001--T00000--GFP wide.tif",
            ("Nuclei", "GFP wide"),
            (0, 1),
        )
    ],
    "ThorImage": [
        ("ChanA_001_001_001_001.tif", "ChanB_001_001_002_001.tif", ("ChanA", "ChanB"), (1, 2))
    ],
    "ImageXpress slices": [
        ("t/ZStep_1/p_A01_w1.TIF", "t/ZStep_12/p_A01_w2.TIF", ("w1", "w2"), (1, 12))
    ],
    "Slices": [("embryo_z9.tif", "embryo_z10.tif", ("", ""), (9, 10))],
    "ImageXpress": [
        (f"p_E07_s1_w1{FIRST}.tif", f"p_E07_s1_w2{SECOND}.tif", ("w1", "w2"), None),
        (f"p_C01_w1_{FIRST}.TIF", f"p_C01_w2_{SECOND}.tif", ("w1", "w2"), None),
    ],
    "MetaMorph": [
        ("e_w1DAPI_s2_t3.TIF", "e_w2CSU_488_s2_t3.TIF", ("DAPI", "CSU_488"), None),
        ("e_w1DAPI_z1.tif", "e_w2FITC_z2.tif", ("DAPI", "FITC"), (1, 2)),
        ("e_w1405_s1_t1.TIF", "e_w2488_s1_t1.TIF", ("ch405", "ch488"), None),
    ],
    "A well or a site": [
        ("p_A01_w1.tif", "p_A01_w2.tif", ("w1", "w2"), None),
        ("e_s3_t1_w1.tif", "e_s3_t1_w2.tif", ("w1", "w2"), None),
        ("e_w1_s3_t1.tif", "e_w2_s3_t1.tif", ("w1", "w2"), None),
    ],
    "Cellomics, EVOS": [("AS_091_D03f00d0.tif", "AS_091_D03f00d2.tif", ("d0", "d2"), None)],
    "Incucyte": [("A1-1-C1.tif", "A1-1-Ph.tif", ("C1", "Ph"), None)],
    "Leica, Keyence, Micro-Manager": [
        ("GFP line_z00_ch00.tif", "GFP line_z11_ch01.tif", ("ch00", "ch01"), (0, 11)),
        ("a_CH1_DAPI.tif", "a_CH2_GFP.tif", ("DAPI", "GFP"), None),
        (
            "img_channel000_time01_z000.tif",
            "img_channel001_time01_z001.tif",
            ("channel000", "channel001"),
            (0, 1),
        ),
    ],
    "NIS-Elements": [("a_xy01z1c1.tif", "a_xy01z2c2.tif", ("c1", "c2"), (1, 2))],
    "ZEN": [
        ("a_s1c1_ORG.tif", "a_s1c2_ORG.tif", ("c1", "c2"), None),
        ("a_c1_ORG.tif", "a_c2_ORG.tif", ("c1", "c2"), None),
        ("a_b0t0z0c0x0-128y0-96.tif", "a_b0t0z1c1x0-128y0-96.tif", ("c0", "c1"), (0, 1)),
    ],
    "Fiji's image sequence": [
        ("a_z001_c001.tif", "a_z002_c002.tif", ("c001", "c002"), (1, 2)),
        ("a_t007_c001.tif", "a_t007_c002.tif", ("c001", "c002"), None),
    ],
    "Fiji's Split Channels": [("C1-cells.tif", "C2-cells.tif", ("C1", "C2"), None)],
    "A dye": [
        ("H2B-GFP_01_DAPI.ome.tif", "H2B-GFP_01_mCherry.ome.tif", ("DAPI", "mCherry"), None),
        ("DAPI 3.png", "Alexa Fluor 488 3.png", ("DAPI", "Alexa Fluor 488"), None),
    ],
    DOUBTFUL: [
        ("mouse1_w1.tif", "mouse1_w2.tif", ("w1", "w2"), None),
        ("m01_t1_w1.tif", "m01_t1_w12.tif", ("w1", "w12"), None),
        ("mouse_d0.tif", "mouse_d1.tif", ("d0", "d1"), None),
    ],
}


@pytest.mark.parametrize("maker", CONVENTIONS)
def test_files_of_one_field(maker):
    for one, other, channels, slices in FIELDS[maker]:
        first, second = name_parts(one), name_parts(other)
        assert first.field == second.field
        assert (first.channel_name, second.channel_name) == channels
        assert (first.z, second.z) == (slices or (None, None))
        assert first.is_doubtful == second.is_doubtful == (maker == DOUBTFUL)


@pytest.mark.parametrize(
    ("one", "other"),
    [
        ("img_001.tif", "img_002.tif"),
        ("a_t001.tif", "a_t002.tif"),
        ("a_t1_w1.tif", "a_t2_w2.tif"),
        ("a_GFPHistone_0000.tif", "a_GFPHistone_0001.tif"),
        ("plate_C01.tif", "plate_C02.tif"),
        ("r01c01.tif", "r01c02.tif"),
        ("patient_C001.tif", "patient_C002.tif"),
        ("ZStep_0/A01_w1.tif", "ZStep_1/A01_w1.tif"),
        ("A1_01_1_1_DAPI_001.tif", "A1_01_1_2_DAPI_001.tif"),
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
        check_grouping(grouping)
