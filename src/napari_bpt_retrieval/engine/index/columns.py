"""Ragged, checksummed NumPy columns in one memory-mapped Arrow IPC file."""

import json
import math
import os
import zlib
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, BinaryIO, Self

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from napari_bpt_retrieval.engine.errors import DamagedIndexError
from napari_bpt_retrieval.engine.index.sharing import hold

Column = tuple[NDArray[Any], NDArray[np.int64]]  # values, and each row's offset into them


def damage_error(file: object, cause: str) -> DamagedIndexError:
    return DamagedIndexError(
        f"The index file {file} {cause}. Your images are unharmed: rebuild the index, "
        "with `bpt-retrieval index FOLDER --rebuild` or Collection.build(..., rebuild=True)."
    )


def write_columns(sink: BinaryIO, rows: Sequence[Mapping[str, NDArray[Any]]]) -> None:
    """Write one Arrow row for each mapping. A name's arrays may differ in length on axis 0."""
    fields, columns = [], []
    for name in rows[0]:
        parts = [row[name] for row in rows]
        values = np.ascontiguousarray(np.concatenate(parts, casting="no"))
        offsets = np.cumsum([0, *map(len, parts)], dtype=np.int64)
        # Opaque elements, because Arrow would pack booleans and has no structured types.
        element = pa.binary(values.itemsize * math.prod(values.shape[1:]))
        flat = pa.Array.from_buffers(element, len(values), [None, pa.py_buffer(_bytes(values))])
        column = pa.Array.from_buffers(
            pa.large_list(element), len(rows), [None, pa.py_buffer(offsets)], children=[flat]
        )
        layout = {
            "dtype": np.lib.format.dtype_to_descr(values.dtype),
            "shape": values.shape[1:],
            "checksum": _checksum(name, values, offsets),
        }
        fields.append(pa.field(name, column.type, metadata={"numpy": json.dumps(layout)}))
        columns.append(column)
    batch = pa.RecordBatch.from_arrays(columns, schema=pa.schema(fields))
    with pa.ipc.new_file(sink, batch.schema) as writer:
        writer.write_batch(batch)


class Columns:
    """The columns of one file. Each is verified when it is first used."""

    def __init__(self, buffer: pa.Buffer, file: Path | None = None) -> None:
        self.buffer = buffer
        self.file = file
        self._verified: dict[str, Column] = {}
        try:
            options = pa.ipc.IpcReadOptions(use_threads=False)
            self._batch = pa.ipc.open_file(buffer, options=options).get_batch(0)
            self._batch.validate()
            self.names: list[str] = self._batch.schema.names
        except (pa.ArrowException, OSError, ValueError) as error:
            raise damage_error(file, "is damaged or cut off") from error

    @classmethod
    def open(cls, file: Path) -> Self:
        """Map `file`. The mapping holds no file handle, and outlives the file's deletion."""
        try:
            with pa.memory_map(os.fsencode(file)) as mapped:
                hold(mapped.fileno())
                return cls(mapped.read_buffer(), file)
        except FileNotFoundError as error:
            raise damage_error(file, "is missing") from error
        except OSError as error:
            raise damage_error(file, f"cannot be read ({error.strerror})") from error

    def __len__(self) -> int:
        return int(self._batch.num_rows)

    def __getitem__(self, name: str) -> Column:
        if name not in self._verified:
            try:
                self._verified[name] = self._read(name)
            except (pa.ArrowException, AttributeError, KeyError, TypeError, ValueError) as error:
                raise damage_error(self.file, f"is damaged in its column {name!r}") from error
        return self._verified[name]

    def _read(self, name: str) -> Column:
        layout = json.loads(self._batch.schema.field(name).metadata[b"numpy"])
        dtype = np.lib.format.descr_to_dtype(layout["dtype"])
        _, offset_buffer, _, value_buffer = self._batch.column(name).buffers()
        offsets = np.frombuffer(offset_buffer, np.int64, len(self) + 1)
        if offsets[0] != 0 or np.any(offsets[1:] < offsets[:-1]):
            raise ValueError("the offsets are out of order")
        shape = (int(offsets[-1]), *layout["shape"])
        values = np.frombuffer(value_buffer or b"", dtype, math.prod(shape)).reshape(shape)
        if _checksum(name, values, offsets) != layout["checksum"]:
            raise ValueError("the checksum does not match")
        values.flags.writeable = offsets.flags.writeable = False
        return values, offsets


def _bytes(values: NDArray[Any]) -> NDArray[np.uint8]:
    return values.reshape(-1).view(np.uint8)


def _checksum(name: str, values: NDArray[Any], offsets: NDArray[np.int64]) -> int:
    """A CRC over the layout and over wrapping sums of 4 KiB pages, which runs at memory speed."""
    data = _bytes(values)
    paged = data.size - data.size % 4096
    page_sums = data[:paged].view("<u8").reshape(-1, 512).sum(axis=1, dtype="<u8")
    checksum = zlib.crc32(f"{name} {values.dtype.str} {values.shape}".encode())
    for part in (offsets, page_sums, data[paged:]):
        checksum = zlib.crc32(part.data, checksum)
    return checksum
