"""Image files that are nothing to search: thumbnails, and what segmentation tools leave behind."""

import functools
import posixpath
import re
from collections.abc import Collection

from napari_bpt_retrieval.engine.images.naming import UNIQUE_SUFFIX, name_parts

_THUMBNAIL = "This is a thumbnail of another image."
_SEGMENTATION = (
    "This is a segmentation, not an image. "
    "To use its objects, give its folder as the segmentations setting."
)
_OUTPUT = "This is a segmentation tool's output for another image."

# These are known by their names alone.
_UNMISTAKABLE = [
    (re.compile(pattern, re.IGNORECASE), reason)
    for pattern, reason in (
        (r"_seg\.npy$", "This is Cellpose's own pickled format. Save its masks as PNG or TIFF."),
        (r"_cp_masks(\.ome)?\.\w+$", _SEGMENTATION),
        # The Cell Tracking Challenge's annotations and results
        (r"(^|/)(man_(seg|track)[\d_]+|\d+_(RES|ERR_SEG)/mask\d+)\.tiff?$", _SEGMENTATION),
        (r"_cp_(output|outlines)\.\w+$", _OUTPUT),
        (rf"_w\d[^/]*_thumb[^/]*$|_thumb{UNIQUE_SUFFIX}\.\w+$", _THUMBNAIL),
        (r"(^|/)MetaData/[^/]*(LUT|LeicaLogo)[^/]*$", "This belongs to a Leica export's report."),
    )
]
# These count only if the image that they are named after is there: a_mask.png beside a.tif.
_AFTER_AN_IMAGE = [
    (re.compile(rf"(.+?)[ _.-](?:{endings})"), reason)
    for endings, reason in (
        (r"thumb|thumbnail|preview", _THUMBNAIL),
        (
            r"masks?|labels?|gt|seg|segmentation|simple segmentation|object identities",
            _SEGMENTATION,
        ),
        (r"flows|dp|cellprob|outlines|probabilities|uncertainty|object predictions", _OUTPUT),
    )
]
# The same goes for masks/a.png beside images/a.tif.
_FOLDERS = [
    (re.compile(names), reason)
    for names, reason in (
        (r"thumbs?|thumbnails?|previews?", _THUMBNAIL),
        (r"masks?|labels?|segmentations?|segmentation(class|object)\w*", _SEGMENTATION),
        (r"gt|ground[ _-]?truths?|annotations?", _SEGMENTATION),
    )
]
# All of the above hold one of these words, so most folders need no closer look.
_SUSPECT = re.compile(
    "thumb|preview|mask|label|seg|_cp_|metadata/|object|flows|dp$|prob|outlines|uncertainty"
    "|man_track|gt$|gt/|truth|annotation"
)
_PHOTOGRAPH = re.compile(r"\.(jpe?g?|jfif|hei[cf]|avif)$", re.IGNORECASE)


def is_by_product(path: str) -> bool:
    """Whether a file's name shows it to be a tool's output that is no label image."""
    reasons = [reason for pattern, reason in _UNMISTAKABLE if pattern.search(path)]
    reasons += [why for pattern, why in _AFTER_AN_IMAGE if pattern.fullmatch(image_key(path))]
    return bool(reasons) and _SEGMENTATION not in reasons


def image_key(path: str) -> str:
    """A path without its suffix or its letter case."""
    return posixpath.splitext(path)[0].casefold().removesuffix(".ome")


def field_key(path: str, grouping: str | None) -> str:
    """The key of a file's whole field: a01 for A01_w1.tif. Masks are often named so."""
    parts = name_parts(path, grouping)
    if parts is None or (parts.is_doubtful and not parts.channel.startswith("c")):  # a day, a week
        return image_key(path)
    return image_key(re.sub(r"[ _-]?[zZ]?\*", "", parts.field))


def leftovers(paths: Collection[str], grouping: str | None) -> dict[str, str]:
    """Those of a folder's image files that are nothing to search, with the reasons."""
    keys = {path: image_key(path) for path in paths}
    suspects = {path: key for path, key in keys.items() if _SUSPECT.search(key)}
    if not suspects:
        return {}
    known = {*keys.values(), *(field_key(path, grouping) for path in paths)}
    # Each image's name, under its folder and under that folder's parent.
    nearby = {
        (place, name)
        for folder, name in map(posixpath.split, known)
        if not _folder_reason(folder)
        for place in (folder, posixpath.dirname(folder))
    }
    found = {}
    for path, key in suspects.items():
        reason = next((reason for pattern, reason in _UNMISTAKABLE if pattern.search(path)), None)
        if reason is None:
            reason = _named_after_an_image(key, known) or _filed_apart(key, nearby)
            # A lossy file holds no labels, so face_mask.jpg beside face.jpg is a photograph.
            if reason == _SEGMENTATION and _PHOTOGRAPH.search(path):
                continue
        if reason:
            found[path] = reason
    return found


def _named_after_an_image(key: str, known: set[str]) -> str | None:
    for pattern, reason in _AFTER_AN_IMAGE:
        if (match := pattern.fullmatch(key)) and _is_known(match[1], known):
            return reason
    folder, name = posixpath.split(key)
    if "mask" in name:  # mask01.tif beside img01.tif
        for word in ("img", "image"):
            if posixpath.join(folder, re.sub("masks?", word, name)) in known:
                return _SEGMENTATION
    return None


def _is_known(stem: str, known: set[str]) -> bool:
    """Some tools keep the image's own suffix: a.tif_mask.png."""
    return stem in known or ("." in posixpath.basename(stem) and image_key(stem) in known)


def _filed_apart(key: str, nearby: set[tuple[str, str]]) -> str | None:
    """A namesake of an image, in a folder of masks or thumbnails below that image or beside it."""
    folder, name = posixpath.split(key)
    reason = _folder_reason(folder)
    if reason is None:
        return None
    parent = posixpath.dirname(folder)
    names = [name, *(m[1] for pattern, _ in _AFTER_AN_IMAGE if (m := pattern.fullmatch(name)))]
    return reason if any((parent, each) in nearby for each in names) else None


@functools.lru_cache(maxsize=1024)
def _folder_reason(folder: str) -> str | None:
    name = posixpath.basename(folder)
    return next((reason for pattern, reason in _FOLDERS if pattern.fullmatch(name)), None)
