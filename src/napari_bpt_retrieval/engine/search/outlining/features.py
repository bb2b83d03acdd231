"""What speaks for each proposal's being the object that a prompt means."""

from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import numpy as np

from napari_bpt_retrieval.engine.arrays import Bools, Doubles, Longs
from napari_bpt_retrieval.engine.mask import Mask
from napari_bpt_retrieval.engine.search.outlining import shapes
from napari_bpt_retrieval.engine.search.outlining.paint import EdgeProfile
from napari_bpt_retrieval.engine.search.outlining.prompt import Outline, Prompt
from napari_bpt_retrieval.engine.search.outlining.sampling import Samples, contrast, values_at
from napari_bpt_retrieval.engine.tree import Pixels

Features = dict[str, Any]  # each a number for all proposals, or one for each

_SAMPLES = 64
_ACROSS = np.arange(-3.5, 4)  # places across an outline, in tenths of the mask's radius
_SHAPE_OF_PAINT = ("elongation", "unlike an ellipse", "ragged")
_COMPARED = ("edge strength", "weakest edge", "contrast", "step", "agreement", "sharpest in place")
_SHARED_BY_A_KIND = ("area", "elongation", "brighter", "step", "ridge", "grain against the ring")


def describe(
    proposals: Sequence[Outline], prompt: Prompt, pixels: Pixels
) -> tuple[Features, Doubles]:
    """Return the proposals' features, and their IoUs with each other. One that is left out is 0."""
    masks = [each.mask for each in proposals]
    samples = Samples.stack(masks, _SAMPLES)
    areas = np.array([mask.area for mask in masks], float)
    features: Features = defaultdict(lambda: np.zeros(len(masks)))
    for place, each in enumerate(proposals):
        for name, value in {each.source: 1, **each.features}.items():
            features[name][place] = value

    # Of two masks, the smaller one's samples tell better how much they share.
    shared = np.array([_holds(mask, samples.inner).mean(axis=1) * areas for mask in masks])
    shared = np.where(areas[:, None] >= areas, shared, shared.T)
    ious = shared / (areas[:, None] + areas - shared)
    sources = np.array([each.source for each in proposals])
    others = ious * (sources[:, None] != sources)
    by_network = np.char.startswith(sources, "SAM") | (features["is a mask"] > 0)
    features |= {
        "agreement": np.log(np.sum(others**4, axis=1) + 0.1),
        "best agreement": others.max(axis=1),
        "agreement with SAM": np.sum(ious**4 * by_network, axis=1) / max(by_network.sum(), 1),
        "best agreement with SAM": np.max(ious * by_network * ~np.eye(len(masks), dtype=bool), 1),
        "SAM was asked": "SAM" in sources,
        **_shape_features(samples, areas, prompt, pixels),
        **_image_features(samples, areas, prompt, pixels),
        **_prompt_features(masks, samples, areas, prompt, pixels),
    }
    if prompt.alike:
        features |= _likeness_features(features, samples, prompt, pixels)
    # A part of a thing often looks whole too. What tells them apart is how the whole looks.
    lies_in = (shared > 0.85 * areas[:, None]) & (areas > 1.5 * areas[:, None])
    for name in ("weakest edge", "contrast at the outline"):
        gains = features[name] - features[name][:, None]
        features[f"{name} of a whole"] = np.max(gains, axis=1, where=lies_in, initial=-1)
        features[f"{name} of a part"] = np.max(gains, axis=1, where=lies_in.T, initial=-1)
    features |= {
        f"{name}, to the best": features[name] - features[name].max() for name in _COMPARED
    }
    return dict(features), ious


def _holds(mask: Mask, places: Longs | Doubles) -> Bools:
    return np.asarray(values_at(np.pad(mask.labels > 0, 1), places - mask.corner + 1))


def _shape_features(samples: Samples, areas: Doubles, prompt: Prompt, pixels: Pixels) -> Features:
    middles, spreads = shapes.moments(samples.inner)
    short, long = np.linalg.eigvalsh(spreads).T
    share, last = np.log(areas / pixels.edges.size), np.subtract(pixels.edges.shape, 1)
    away = samples.outline - middles[:, None]
    reaches = np.sqrt(np.sum(away @ np.linalg.inv(spreads) * away, axis=2))
    return {
        "area": np.log(areas),
        "share of image": share,
        "in colour": any(pixels.signed),
        "elongation": np.log(long / short),
        "filling": np.minimum(areas / (4 * np.pi * np.sqrt(short * long)), 1.2),
        "unlike an ellipse": np.log(reaches.std(axis=1) + 0.05),
        "ragged": np.log(samples.length / np.sqrt(areas)),
        "on the border": ((samples.outline == 0) | (samples.outline == last)).any(axis=2).mean(1),
        "beside others": _holds(prompt.taken, samples.across(np.array([1.0]))).mean(axis=(1, 2)),
    }


def _image_features(samples: Samples, areas: Doubles, prompt: Prompt, pixels: Pixels) -> Features:
    units = np.maximum(0.2 * areas / samples.length, 1)
    places = samples.across(units[:, None] * _ACROSS)
    across, inner = values_at(pixels.balanced, places), values_at(pixels.balanced, samples.inner)
    within, beyond = across[..., 1:4].mean(axis=3), across[..., 4:7].mean(axis=3)
    ring, rim = across[..., 6], across[..., 3:5].mean(axis=3)
    spread = np.sqrt((inner.var(axis=2) + ring.var(axis=2)).sum(axis=0)) + 1e-3

    steps = within - beyond
    step = np.linalg.norm(steps.mean(axis=2), axis=0)
    along = np.sum(steps * steps.mean(axis=2, keepdims=True), axis=0) / (step[:, None] ** 2 + 1e-8)
    changes = np.linalg.norm(np.diff(across, axis=3), axis=0)
    votes = np.mean(changes / (changes.mean(axis=2, keepdims=True) + 0.003), axis=1)
    profile = np.linalg.norm(np.diff(across.mean(axis=2), axis=2), axis=0)
    profile /= profile.sum(axis=1, keepdims=True) + 1e-4
    ridge = 2 * rim - across[..., 1] - ring

    edges = values_at(pixels.edges, samples.outline)
    slopes = values_at(pixels.gradient, places) + 0.002
    inner_slopes = values_at(pixels.gradient, samples.inner) + 0.002
    gaps = np.square(inner[..., ::3, None] - ring[..., None, ::3]).sum(axis=0)
    alike = np.exp(-gaps / (0.2 * spread**2)[:, None, None])
    # The first proposal is the paint, or the ellipse in the box.
    own = values_at(pixels.balanced, np.array([prompt.point])) if prompt.point else inner[:, 0]
    unlike = np.linalg.norm(inner.mean(axis=2) - own.mean(axis=1, keepdims=True), axis=0)
    grain, roughest = np.quantile(inner_slopes, (0.5, 0.9), axis=1)
    return {
        "unlike the prompt": np.log(unlike / spread + 0.1),
        "edge strength": np.log(edges.mean(axis=1) + 0.05),
        "weakest edge": np.log(np.quantile(edges, 0.2, axis=1) + 0.05),
        "contrast": np.log(contrast(inner, ring) + 0.1),
        "contrast at the outline": np.log(contrast(within, beyond) + 0.1),
        "step": np.log(step + 0.005),
        "weakest step": np.clip(np.quantile(along, 0.15, axis=1), -1, 1),
        "brighter": np.tanh((inner - ring).mean(axis=(0, 2)) / spread),
        "ridge": np.linalg.norm(ridge.mean(axis=2), axis=0) / spread,
        "sharpest in place": votes[:, 2:5].mean(axis=1),
        "sharper outside": votes[:, 4:].mean(axis=1) - votes[:, :3].mean(axis=1),
        "step inside": profile[:, :3].sum(axis=1),
        "step outside": profile[:, 4:].sum(axis=1),
        "smoother inside": np.log(np.median(slopes[..., 3], axis=1) / grain),
        "edges inside": np.log(roughest / slopes[..., 3:5].mean(axis=(1, 2))),
        "grain against the ring": np.log(grain / np.median(slopes[..., 7], axis=1)),
        "varied inside": np.sqrt(inner.var(axis=2).sum(axis=0)) / spread,
        "ring like the inside": alike.max(axis=1).mean(axis=1),
        "inside like the ring": alike.max(axis=2).mean(axis=1),
    }


def _likeness_features(own: Features, samples: Samples, prompt: Prompt, pixels: Pixels) -> Features:
    """Compare each proposal with the objects of its kind that are known nearby."""
    others = Samples.stack(prompt.alike, _SAMPLES)
    known = others, np.array([mask.area for mask in prompt.alike], float), prompt, pixels
    theirs = _shape_features(*known) | _image_features(*known)
    gaps = {name: np.clip(own[name] - np.median(theirs[name]), -3, 3) for name in _SHARED_BY_A_KIND}

    def colour_gap(places: Longs | Doubles, other_places: Longs | Doubles) -> Doubles:
        mine, usual = (values_at(pixels.balanced, each) for each in (places, other_places))
        levels = [np.quantile(each, (0.15, 0.5, 0.85), axis=2) for each in (mine, usual)]
        apart = np.linalg.norm(levels[0][..., None] - levels[1][..., None, :], axis=1).mean(axis=0)
        spread = np.sqrt(usual.var(axis=(1, 2)).sum()) + 0.01
        return np.asarray(np.log(apart.min(axis=1) / spread + 0.2))

    rings = (each.across(np.array([1.5]))[:, :, 0] for each in (samples, others))
    return {
        "others are known": 1,
        "larger than the others": gaps["area"],
        "colour, unlike the others": colour_gap(samples.inner, others.inner),
        "ring, unlike the others": colour_gap(*rings),
        **{f"{name}, unlike the others": abs(gap) for name, gap in gaps.items()},
    }


def _prompt_features(
    masks: Sequence[Mask], samples: Samples, areas: Doubles, prompt: Prompt, pixels: Pixels
) -> Features:
    middles, spreads = shapes.moments(samples.inner)
    away = (middles - prompt.given.centroid)[:, None]
    features: Features = {
        "off centre": np.sqrt(np.minimum(np.sum(away @ np.linalg.inv(spreads) * away, (1, 2)), 9))
    }
    if prompt.point:
        gaps = np.linalg.norm(samples.outline - prompt.point, axis=2).min(axis=1)
        features |= {"click": 1, "depth of the click": gaps * samples.length / areas}
    if prompt.point and prompt.part.area:
        gap = np.linalg.norm(shapes.pixels_of(prompt.part) - prompt.point, axis=1).min()
        features["far from its part"] = np.log1p(4 * gap / np.sqrt(prompt.part.area))
        features["gain, to that gap"] = np.log((areas - prompt.part.area + 1) / (gap**2 + 1))
    if prompt.off:
        gaps = np.linalg.norm(samples.outline - prompt.off[-1], axis=2).min(axis=1)
        features |= {"point off": 1, "far from the point off": np.log1p(gaps / np.sqrt(areas))}
    for name, mask in (("larger than its part", prompt.part), ("share of its whole", prompt.whole)):
        features[name] = np.log(areas / mask.area) if mask.area else 0
    if prompt.box:
        sides = np.tile(shapes.middle_and_sides(prompt.box)[1], 2)
        gaps = (np.array([mask.box for mask in masks]) - prompt.box) / sides * (1, 1, -1, -1)
        features |= {
            "box": 1,
            "inside the box": gaps.mean(axis=1),
            "off the box's sides": abs(gaps).mean(axis=1),
            "furthest off a side": abs(gaps).max(axis=1),
            "share of the box": areas / sides[:2].prod(),
        }
    if paint := prompt.paint:
        shared = _holds(paint, samples.inner).mean(axis=1)
        own = _shape_features(samples, areas, prompt, pixels)
        features |= {
            "paint": 1,
            "painted": shared,
            "paint held": np.minimum(shared * areas / paint.area, 1),
            "growth": np.log(areas / paint.area),
            **{f"paint's {name}": own[name][0] for name in _SHAPE_OF_PAINT},
            **{
                f"paint's edge {name}": np.log(value)
                for name, value in EdgeProfile.of(paint, pixels)._asdict().items()
            },
        }
    return features
