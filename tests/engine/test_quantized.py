"""Without quick bfloat16, the pretrained networks run in 8-bit integers."""

import numpy as np
import pytest
from helpers import iou
from skimage import data

from napari_bpt_retrieval.engine.models import Dinov2, Sam, devices

torch = pytest.importorskip("torch")
quantized = pytest.importorskip("napari_bpt_retrieval.engine.models.quantized")
pytestmark = pytest.mark.skipif(not quantized.can_quantize(), reason="it needs VNNI")


@pytest.mark.parametrize("width", [7, 96, 384])
def test_features_that_are_large_in_every_token_cost_no_precision(width):
    torch.manual_seed(0)
    layer, tokens = torch.nn.Linear(width, 40), torch.randn(2, 50, width)
    tokens[..., 3] += 500
    with torch.inference_mode():
        stand_in, wanted = quantized.QuantizedLinear(layer), layer(tokens)
        assert (stand_in(tokens) - wanted).std() < 0.02 * wanted.std(dim=(0, 1)).mean()
        assert torch.allclose(stand_in(tokens[0, :1]), wanted[0, :1], atol=1e-4)  # its own mean


def test_the_networks_see_what_they_see_in_floating_point(monkeypatch):
    rgb = np.dstack([data.coins()[:128, :192] / np.float32(255)] * 3)
    coins = np.array([[[54.0, 44.0]], [[56.0, 100.0]], [[51.0, 155.0]]])
    sam, dinov2 = Sam(Sam.default_name), Dinov2(Dinov2.default_name)
    monkeypatch.setenv(devices.DEVICE_VARIABLE, "cpu")

    def look(*, has_bfloat16):
        monkeypatch.setattr(devices, "_processor_has_bfloat16", lambda: has_bfloat16)
        for network in sam, dinov2:
            kinds = network.run(lambda model: {*map(type, model.modules())})
            assert (quantized.QuantizedLinear in kinds) != has_bfloat16
        decoded = sam.decode(sam.embed(rgb, 2), coins, np.ones((3, 1), int), 16)
        return dinov2.patch_features(rgb, (9, 14)), decoded

    features, decoded = look(has_bfloat16=False)
    wanted_features, wanted = look(has_bfloat16=True)
    assert (features * wanted_features).sum(axis=2).mean() > 0.98
    for coin, best in enumerate(wanted.qualities.argmax(axis=1)):
        assert iou(decoded.logits[coin, best] > 0, wanted.logits[coin, best] > 0) > 0.95
