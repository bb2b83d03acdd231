"""Dataclasses with arrays in them, as JSON and bytes. Their types say how to read them back."""

import dataclasses
import json
import math
import os
import zlib
from collections.abc import Mapping
from functools import cache
from pathlib import Path, PurePath
from typing import Any, NamedTuple

import numpy as np
from pydantic import ConfigDict, TypeAdapter

from napari_bpt_retrieval.engine.index.records import local_path, stored_path

LARGEST_PART = 2**31  # bytes; many times what the largest example takes


class Packed(NamedTuple):
    text: bytes  # JSON
    arrays: bytes  # those that it refers to, end to end and deflated


def pack(thing: Any) -> Packed:
    """Return a thing with each dataclass as an object of its fields, and each tuple as a list."""
    arrays, home = bytearray(), _find_home()

    def convert(value: Any) -> Any:
        if value is None or isinstance(value, int | float):
            return value
        if isinstance(value, np.ndarray):
            start = len(arrays)
            arrays.extend(value.tobytes())
            return {"$array": (value.dtype.str, start, *value.shape)}
        if isinstance(value, str):  # a file that is shared should not tell whose it was
            return {"$home": value.removeprefix(home)} if value.startswith(home) else value
        if isinstance(value, list | tuple | frozenset):
            return [*map(convert, sorted(value, key=repr) if type(value) is frozenset else value)]
        if isinstance(value, Mapping):
            return {str(key): convert(each) for key, each in value.items()}
        if isinstance(value, np.generic):
            return value.item()
        return convert(tag_path(value) if isinstance(value, PurePath) else get_fields(value))

    return Packed(json.dumps(convert(thing)).encode(), zlib.compress(arrays, 1))


def unpack(packed: Packed) -> Any:
    """Return what was packed, with dicts and lists for its dataclasses and tuples."""
    arrays, home = zlib.decompressobj().decompress(packed.arrays, LARGEST_PART), _find_home()

    def restore(entry: dict[str, Any]) -> Any:
        if len(entry) == 1:
            match entry:
                case {"$array": [str(dtype), start, *shape]}:
                    values = np.frombuffer(arrays, dtype, math.prod(shape), start)
                    return values.reshape(shape).copy()
                case {"$home": str(rest)}:
                    return home + rest
                case {"$path": str(path)}:
                    return local_path(path)
        return entry

    return json.loads(packed.text, object_hook=restore)


def build(kind: Any, unpacked: Any) -> Any:
    """Make a dataclass of what was unpacked. A value that does not fit its field is an error."""
    return _make_adapter(kind).validate_python([unpacked])[0]


def get_fields(thing: Any) -> dict[str, Any]:
    """Return what a dataclass is made from, by name."""
    values = {
        each.name: getattr(thing, each.name) for each in dataclasses.fields(thing) if each.init
    }
    return values | {"path": tag_path(values["path"])} if "path" in values else values


def tag_path(path: str | PurePath) -> dict[str, str]:
    """Return a path as it is packed, so that it means the same on any system, under any locale."""
    is_relative = isinstance(path, PurePath) and not path.is_absolute()
    return {"$path": stored_path(PurePath(path).as_posix() if is_relative else str(path))}


@cache
def _make_adapter(kind: Any) -> TypeAdapter[Any]:
    # In a list, because a dataclass by itself takes no configuration.
    return TypeAdapter(list[kind], config=ConfigDict(arbitrary_types_allowed=True))


def _find_home() -> str:
    home = Path(os.path.expanduser("~")).resolve()  # noqa: PTH111 (Path's raises if there is none)
    return f"{home}{os.sep}"
