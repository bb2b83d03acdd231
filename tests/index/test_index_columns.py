import io

import numpy as np
import pyarrow as pa
import pytest

from napari_bpt_retrieval.engine.errors import DamagedIndexError
from napari_bpt_retrieval.engine.index.columns import Columns, write_columns


def encoded(rows):
    sink = io.BytesIO()
    write_columns(sink, rows)
    return sink.getvalue()


@pytest.mark.parametrize("dtype", ["?", "u1", "f2", "i8", [("height", "f4"), ("count", "u2")]])
@pytest.mark.parametrize("trailing", [(), (3,), (2, 5), (0,)])
@pytest.mark.parametrize("lengths", [(3, 0, 700), (0, 0)])
def test_arrays_come_back_as_they_were_written(tmp_path, dtype, trailing, lengths):
    rng = np.random.default_rng(0)
    parts = [rng.integers(0, 3, (length, *trailing)).astype(dtype) for length in lengths]
    file = tmp_path / "columns.arrow"
    file.write_bytes(encoded([{"odd": np.ones(3, "u1"), "data": part} for part in parts]))

    values, offsets = Columns.open(file)["data"]

    np.testing.assert_array_equal(values, np.concatenate(parts), strict=True)
    assert np.diff(offsets).tolist() == list(lengths)
    assert not values.flags.writeable
    assert values.size == 0 or values.ctypes.data % 8 == 0


def test_no_damaged_byte_changes_an_array_unnoticed():
    rng = np.random.default_rng(1)
    rows = [{"parents": rng.integers(0, 99, (n, 2), np.int32)} for n in (300, 400)]
    sound = encoded(rows)
    expected = Columns(pa.py_buffer(sound))["parents"]
    noticed = 0
    for position in range(len(sound)):
        data = bytearray(sound)
        data[position] ^= 1 << position % 8
        try:
            found = Columns(pa.py_buffer(bytes(data)))["parents"]
        except DamagedIndexError:
            noticed += 1
        else:  # padding, and Arrow's unused first copy of the schema
            assert all(map(np.array_equal, found, expected))
    assert noticed >= expected[0].nbytes


def test_swapped_pages_are_noticed():
    values = np.arange(4096, dtype=np.int32)
    first, second = values[:1024].tobytes(), values[1024:2048].tobytes()
    data = encoded([{"values": values}]).replace(first + second, second + first)
    with pytest.raises(DamagedIndexError, match="rebuild"):
        Columns(pa.py_buffer(data))["values"]
