"""The trained network inside a saved search: a line of JSON, and a `.npz` file of weights."""

import io
import weakref
from collections.abc import Mapping
from typing import Any

import numpy as np

from napari_bpt_retrieval.engine.search.trained import Model, Seen, TrainedNetwork, Validation
from napari_bpt_retrieval.engine.unet.network import Inputs, Output, UNet

# The dock saves at every mark.
_packed = weakref.WeakKeyDictionary[TrainedNetwork, bytes]()


def pack_network(network: TrainedNetwork) -> tuple[dict[str, Any], bytes]:
    entry = {
        "classes": [{"name": name, **own._asdict()} for name, own in network.classes.items()],
        "inputs": network.unet.inputs._asdict(),
        "outputs": [each._asdict() for each in network.unet.outputs],
        "seen": [sorted(model.seen, key=repr) for model in network.models],
    }
    if network not in _packed:
        arrays: dict[str, Any] = {
            f"{number} {name}": weights
            for number, model in enumerate(network.models)
            for name, weights in model.unet.weights.items()
        }
        packed = io.BytesIO()
        np.savez(packed, **arrays)
        _packed[network] = packed.getvalue()
    return entry, _packed[network]


def unpack_network(entry: Mapping[str, Any], data: bytes) -> TrainedNetwork:
    inputs = Inputs(**_with_tuples(entry["inputs"]))
    outputs = tuple(Output(**_with_tuples(each)) for each in entry["outputs"])
    models = []
    with np.load(io.BytesIO(data), allow_pickle=False) as arrays:
        for number, listed in enumerate(entry["seen"]):
            prefix = f"{number} "
            weights = {k.removeprefix(prefix): arrays[k] for k in arrays if k.startswith(prefix)}
            seen = (Seen(digest, tuple(at), tuple(box), crc) for digest, at, box, crc in listed)
            models.append(Model(UNet(inputs, outputs, weights), frozenset(seen)))
    classes = {e["name"]: Validation(*(e[f] for f in Validation._fields)) for e in entry["classes"]}
    return TrainedNetwork(tuple(models), classes)


def _with_tuples(fields: Mapping[str, Any]) -> dict[str, Any]:
    return {name: tuple(own) if isinstance(own, list) else own for name, own in fields.items()}
