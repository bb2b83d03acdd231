"""SAM 2, which outlines the object under a point."""

from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from napari_bpt_retrieval.engine.arrays import Doubles, Floats, Longs
from napari_bpt_retrieval.engine.models.network import Network, as_input

TOKEN = 16  # input pixels a side
LOGITS_PER_TOKEN = 4  # a side
_INPUT_MULTIPLE = 32
_BATCH_TOKENS = 4096  # decoded at once; more would leave the processor's cache


@dataclass(frozen=True, eq=False)
class Embedding:
    """An image as the encoder has seen it."""

    maps: tuple[Any, ...]  # tensors of (rows, columns, channels): 4, 2 and 1 cells a token
    shape: tuple[int, int]  # of the image

    @property
    def tokens(self) -> Longs:
        """The rows and columns of tokens."""
        return np.array(self.maps[2].shape[:2])

    @property
    def token_size(self) -> Doubles:
        """The height and width of a token, in the image's pixels."""
        return np.asarray(np.divide(self.shape, self.tokens), np.float64)


class Decoded(NamedTuple):
    """Three masks for each prompt, from small to large as a rule, in a window of the image."""

    logits: Floats  # (prompts, 3, rows, columns), above 0 inside
    qualities: Floats  # (prompts, 3): the IoU that the model expects
    corners: Longs  # (prompts, 2): each window's first token


class Sam(Network):
    """Ravi et al., 2024, run at any image size, and decoded in a window round each prompt."""

    family, model_type, setting = "SAM 2", "sam2", "mask_model"
    default_name = "facebook/sam2.1-hiera-tiny"
    pinned_revision = "de431c4043854a71d8101e17995dfe596bf101a5"
    download_bytes = 156_000_000

    def build(self, folder: Path) -> Any:
        import transformers

        # The published weights are the video model's, of which the image model is a part.
        settings = transformers.AutoConfig.from_pretrained(folder).to_dict()
        config = transformers.Sam2Config.from_dict(settings | {"model_type": "sam2"})
        return transformers.Sam2Model.from_pretrained(folder, config=config, use_safetensors=True)

    def embed(self, rgb: Floats, zoom: float) -> Embedding:
        """Encode (rows, columns, 3) values from 0 to 1, enlarged about `zoom` times."""
        rows, columns = (
            max(round(side * zoom / _INPUT_MULTIPLE), 2) * _INPUT_MULTIPLE for side in rgb.shape[:2]
        )

        def encode(model: Any) -> tuple[Any, ...]:
            image = as_input(model, rgb, (rows, columns))
            fine, middle, coarse = model.vision_encoder(image).fpn_hidden_states
            decoder = model.mask_decoder
            for absent in (model.no_memory_embedding, model.prompt_encoder.no_mask_embed.weight):
                coarse = coarse + absent.reshape(-1, 1, 1)
            maps = decoder.conv_s0(fine), decoder.conv_s1(middle), coarse
            return tuple(each[0].permute(1, 2, 0).contiguous() for each in maps)

        return Embedding(self.run(encode), (rgb.shape[0], rgb.shape[1]))

    def decode(self, embedding: Embedding, points: Doubles, inside: Longs, side: int) -> Decoded:
        """Outline the object of each prompt, in a window of at most `side` tokens a side.

        `points` is (prompts, k, 2): rows and columns of the image. `inside` is (prompts, k): 1 for
        a point on the object, and 0 for one off it. The window lies round a prompt's first point.
        """
        size = np.minimum(side, embedding.tokens)
        places = (points + 0.5) / embedding.token_size
        corners = np.clip(np.rint(places[:, 0] - size / 2), 0, embedding.tokens - size).astype(int)
        count = max(_BATCH_TOKENS // int(size.prod()), 1)
        batches = [
            self.run(partial(_decode, embedding, places[part], inside[part], corners[part], size))
            for part in (slice(first, first + count) for first in range(0, len(points), count))
        ]
        logits, qualities = (np.concatenate(part) for part in zip(*batches, strict=True))
        return Decoded(logits, qualities, corners)


def _decode(
    embedding: Embedding, places: Doubles, inside: Longs, corners: Longs, size: Longs, model: Any
) -> tuple[Floats, Floats]:
    import torch

    rows, columns = size.tolist()
    span = model.prompt_encoder.image_embedding_size[0]  # tokens, as it was trained

    def encode(places: Doubles) -> Any:
        """Fourier features of places in a window, which lies mid-way in the model's square."""
        fractions = 0.5 + (places - size / 2)[..., ::-1] / span
        waves = model.shared_image_embedding.positional_embedding.float()
        phases = 2 * np.pi * torch.tensor(2 * fractions - 1).to(waves) @ waves
        return torch.cat([phases.sin(), phases.cos()], dim=-1).to(model.dtype)

    def crop(level: int) -> Any:
        step, cells = LOGITS_PER_TOKEN >> level, embedding.maps[level]
        crops = [
            cells[top : top + step * rows, left : left + step * columns]
            for top, left in (step * corners).tolist()
        ]
        # The processor may have taken over since the image was encoded.
        return torch.stack(crops).to(model.device, model.dtype).permute(0, 3, 1, 2)

    # These are the steps of the decoder's own `forward`. That copies its maps to channels first,
    # and then takes twice as long.
    prompter, decoder, count = model.prompt_encoder, model.mask_decoder, len(places)
    points = encode(places - corners[:, None])
    points += prompter.point_embed(torch.tensor(inside, device=model.device))
    outputs = [decoder.obj_score_token, decoder.iou_token, decoder.mask_tokens]
    asked = [each.weight.expand(count, -1, -1) for each in outputs]
    asked += [points, prompter.not_a_point_embed.weight.expand(count, 1, -1)]
    middles = np.moveaxis(np.indices((rows, columns)), 0, 2) + 0.5
    tokens, cells = decoder.transformer(
        point_embeddings=torch.cat(asked, dim=1)[:, None],
        image_embeddings=crop(2),
        image_positional_embeddings=encode(middles)[None].permute(0, 3, 1, 2),
        attention_similarity=None,
    )
    cells = cells.reshape(count, rows, columns, -1).permute(0, 3, 1, 2)
    cells = decoder.upscale_layer_norm(decoder.upscale_conv1(cells).add_(crop(1)))
    cells = decoder.activation(decoder.upscale_conv2(decoder.activation(cells)).add_(crop(0)))
    # The first of the mask tokens is for a prompt that leaves no doubt.
    heads = decoder.output_hypernetworks_mlps
    weights = torch.stack([heads[n](tokens[:, 0, 2 + n]) for n in range(1, len(heads))], dim=1)
    logits = (weights @ cells.flatten(2)).unflatten(2, cells.shape[2:])
    qualities = decoder.iou_prediction_head(tokens[:, 0, 1])[:, 1:]
    return logits.float().cpu().numpy(), qualities.float().cpu().numpy()
