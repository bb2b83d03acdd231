"""The scales inside a saved search: JSON, in which each array is a number in a `.npz` file."""

import io
from collections.abc import Mapping
from typing import Any

import numpy as np

_ARRAY = "$array"


def pack_scales(scales: Mapping[str, Any] | None) -> tuple[Any, bytes]:
    arrays = []

    def plain(value: Any) -> Any:
        if isinstance(value, np.ndarray):
            arrays.append(value)
            return {_ARRAY: len(arrays) - 1}
        if isinstance(value, Mapping):
            return {str(key): plain(each) for key, each in value.items()}
        return list(map(plain, value)) if isinstance(value, list | tuple) else value

    entry, packed = plain(scales), io.BytesIO()
    np.savez_compressed(packed, *arrays)
    return entry, packed.getvalue()


def unpack_scales(entry: Any, data: bytes) -> Any:
    def whole(value: Any) -> Any:
        if not isinstance(value, dict):
            return list(map(whole, value)) if isinstance(value, list) else value
        if isinstance(value.get(_ARRAY), int):
            return arrays[f"arr_{value[_ARRAY]}"]
        return {key: whole(each) for key, each in value.items()}

    with np.load(io.BytesIO(data), allow_pickle=False) as arrays:
        return whole(entry)
