"""Image files that are nothing to search: thumbnails, overlays, and segmentation tools' output."""

import functools
import posixpath
import re
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping

from napari_bpt_retrieval.engine.images import FileSet
from napari_bpt_retrieval.engine.images.grouping import Grouper
from napari_bpt_retrieval.engine.images.naming import UNIQUE_SUFFIX, mask_numbers, name_parts

RENDERING = "This is an overlay or a copy of other files, which are searched in its place."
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
_NAME_ENDS = r"(?=[\W_][^/]*$)"
# ZEN names an overlay after its channels, as c1+2 or c1-3.
_MADE = re.compile(
    rf"(?:[ _-]\(?(?:overlay|merged?|composite|rgb)\)?|_?c\d(?:\+\d)+|_?c\d-\d){_NAME_ENDS}"
    r"|(?<=\d)c\d[-+][\d+]+(?=x\d)|(?<![^/])(?:overlay|merged?|composite)[ _-](?=[^/]*$)",
    re.IGNORECASE,
)
_RAW = re.compile(rf"_(?:ORG|RAW){_NAME_ENDS}")  # as ZEN and LAS X mark the untinted files


def is_by_product(path: str) -> bool:
    """Whether a file's name shows it to be a tool's output that is no label image."""
    reasons = [reason for pattern, reason in _UNMISTAKABLE if pattern.search(path)]
    reasons += [why for pattern, why in _AFTER_AN_IMAGE if pattern.fullmatch(make_stem(path))]
    return bool(reasons) and _SEGMENTATION not in reasons


def make_stem(path: str) -> str:
    """A path without its suffix or its letter case."""
    return posixpath.splitext(path)[0].casefold().removesuffix(".ome")


def make_field_stem(path: str, grouping: str | None) -> str:
    """The key of a file's whole field: a01 for A01_w1.tif. Masks are often named so."""
    parts = name_parts(path, grouping)
    if parts is None or (parts.is_doubtful and not parts.channel.startswith("c")):  # a day, a week
        return make_stem(path)
    return make_stem(re.sub(r"[ _-]?[zZ]?\*", "", parts.field))


def find_leftovers(paths: Collection[str], grouping: str | None) -> dict[str, str]:
    """Those of a folder's image files that are nothing to search, with the reasons."""
    keys = {path: make_stem(path) for path in paths}
    suspects = {path: key for path, key in keys.items() if _SUSPECT.search(key)}
    if not suspects:
        return {}
    known = {*keys.values(), *(make_field_stem(path, grouping) for path in paths)}
    # Each image's name, under its folder and under that folder's parent.
    nearby = {
        (place, name)
        for folder, name in map(posixpath.split, known)
        if not _explain_folder(folder)
        for place in (folder, posixpath.dirname(folder))
    }
    found = {}
    for path, key in suspects.items():
        reason = next((reason for pattern, reason in _UNMISTAKABLE if pattern.search(path)), None)
        if reason is None:
            reason = _explain_by_name(key, known) or _explain_by_folder(key, nearby)
            # A lossy file holds no labels, so face_mask.jpg beside face.jpg is a photograph.
            if reason == _SEGMENTATION and _PHOTOGRAPH.search(path):
                continue
        if reason:
            found[path] = reason
    return found


def find_renderings(images: Mapping[str, FileSet], grouper: Grouper) -> Iterator[str]:
    """Yield the overlays and tinted copies: images named after another, and of its size."""
    has_sets = any(each.channels[1:] for each in images.values())
    if not has_sets and not any(_MADE.search(path) or _RAW.search(path) for path in images):
        return
    namesakes = defaultdict(list)
    for path in sorted(images):
        key = make_field_stem(_MADE.sub("", _RAW.sub("", path)), grouper.grouping)
        namesakes[re.sub(r"[ _-]+", "_", key).strip("_")].append(path)

    def rank(path: str) -> tuple[bool, bool, bool]:
        return not _MADE.search(path), bool(_RAW.search(path)), bool(images[path].channels)

    def shows(copy: str, original: str) -> bool:
        """Whether the copy can hold nothing new. Unless a word marks it, it must mix channels."""
        if not ((own := grouper.open(images[copy])) and (other := grouper.open(images[original]))):
            return False
        first, source = own.planes[0], other.planes[0]
        counts = len(first.channel_names), len(source.channel_names)
        fits = first.shape == source.shape and len(own.planes) <= len(other.planes)
        is_marked = rank(copy)[:2] != rank(original)[:2]
        return fits and (first.colour or counts[0] <= counts[1]) and (is_marked or min(counts) > 1)

    verdicts: dict[str, bool] = {}  # one file speaks for those that are numbered like it
    for paths in (paths for paths in namesakes.values() if paths[1:]):
        source = max(paths, key=rank)
        for path in (path for path in paths if rank(path) < rank(source)):
            if (series := mask_numbers(path)) not in verdicts:
                verdicts[series] = shows(path, source)
            if verdicts[series]:
                yield path


def _explain_by_name(key: str, known: set[str]) -> str | None:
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
    return stem in known or ("." in posixpath.basename(stem) and make_stem(stem) in known)


def _explain_by_folder(key: str, nearby: set[tuple[str, str]]) -> str | None:
    """A namesake of an image, in a folder of masks or thumbnails below that image or beside it."""
    folder, name = posixpath.split(key)
    reason = _explain_folder(folder)
    if reason is None:
        return None
    parent = posixpath.dirname(folder)
    names = [name, *(m[1] for pattern, _ in _AFTER_AN_IMAGE if (m := pattern.fullmatch(name)))]
    return reason if any((parent, each) in nearby for each in names) else None


@functools.lru_cache(maxsize=1024)
def _explain_folder(folder: str) -> str | None:
    name = posixpath.basename(folder)
    return next((reason for pattern, reason in _FOLDERS if pattern.fullmatch(name)), None)
