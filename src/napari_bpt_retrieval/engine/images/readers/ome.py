"""What OME-XML says of its images, and of the files that hold them."""

import copy
import functools
from collections import Counter
from pathlib import Path
from typing import Any, NamedTuple
from xml.etree import ElementTree
from xml.etree.ElementTree import Element

import tifffile

from napari_bpt_retrieval.engine.errors import ImageError
from napari_bpt_retrieval.engine.images.files import FileSet
from napari_bpt_retrieval.engine.images.metadata import PLACEHOLDER, Metadata, is_extra, to_microns
from napari_bpt_retrieval.engine.images.raster import stat_file


class OmeSet(NamedTuple):
    """A file with those that share an image with it. Other positions of a run are other sets."""

    xml: str  # for tifffile: these images alone, each named by its number in `images`
    images: list[Metadata]
    files: tuple[str, ...]

    def image_of(self, series: Any) -> Metadata | None:
        """What is said of a tifffile series."""
        if series.kind == "ome":
            return self.images[int(series.name)] if series.name.isdecimal() else None
        # tifffile went by other metadata, so only the order can match them.
        others = series.keyframe.parent.series
        if len(others) != len(self.images):
            return None
        return next((i for i, own in zip(self.images, others, strict=True) if own is series), None)


def read_ome_images(root: Element) -> list[Metadata]:
    """The images of a document, in its order."""
    images = root.findall("{*}Image")
    return [*map(_read_image, images, _name_scenes(root, images))]


class _Document:
    """Parsed OME-XML. Where it names no file for a plane, the name is empty."""

    def __init__(self, root: Element) -> None:
        self.elements, self.images = root.findall("{*}Image"), read_ome_images(root)
        self.header = Element(root.tag, {key: text for key, text in root.items() if key != "UUID"})
        self.header.extend(root.iterfind("{*}StructuredAnnotations"))  # which may add axes
        links = root.iterfind("{*}Image/{*}Pixels/{*}TiffData/{*}UUID")
        self.uuids = {link.get("FileName", ""): link.text for link in links}
        planes = (image.iterfind("{*}Pixels/{*}TiffData") for image in self.elements)
        self.files_of = [[*dict.fromkeys(map(_name_file, each))] or [""] for each in planes]
        self.images_in: dict[str, list[int]] = {}
        for number, files in enumerate(self.files_of):
            for name in files:
                self.images_in.setdefault(name, []).append(number)

    def find_own_name(self, uuid: str | None, name: str) -> str:
        """Return what it calls a file, which may have been renamed since."""
        if self.uuids.get(name, self.uuids.get("", False)) == uuid:
            return name
        same = (other for other, own in self.uuids.items() if own == uuid or len(self.uuids) == 1)
        return next(same, "") or name

    def find_connected(self, own: str) -> tuple[list[int], list[str]]:
        """Return the images that shared files tie to the file `own`, and those files in order."""
        numbers, reached = set[int](), {own, ""}
        while new := {n for name in reached for n in self.images_in.get(name, ())} - numbers:
            numbers |= new
            reached = {name for number in new for name in self.files_of[number]}
        files = [name or own for number in sorted(numbers) for name in self.files_of[number]]
        return sorted(numbers), [*dict.fromkeys([*files, own])]


def read_ome_set(path: Path, xml: str | None) -> OmeSet | None:
    """The set of a TIFF with this description; None if it has no OME metadata that can be read."""
    try:
        root = ElementTree.fromstring(xml or "")
        holders = [path.with_name(name) for name in _find_holders(xml)]
        document = _read_holder(holders[0], stat_file(holders[0])) if holders else _Document(root)
    except (ElementTree.ParseError, OSError, ValueError):
        return None
    own = document.find_own_name(root.get("UUID"), path.name)
    numbers, files = document.find_connected(own)
    if not numbers:
        return None
    if own != path.name and len(files) > 1:
        raise ImageError(
            f"it is part of an image in several files, whose metadata calls it {own}; "
            "give it that name again, or remove it if it is a copy"
        )
    files = [path.name if name == own else name for name in files]
    beside = tuple(name for name in files if Path(name).name == name)  # it may not lead elsewhere
    missing = set(files) - {name for name in beside if path.with_name(name).is_file()}
    root = copy.copy(document.header)
    for number, original in enumerate(numbers):
        root.append(_adapt_for_tifffile(document.elements[original], str(number), own, missing))
    xml = ElementTree.tostring(root, encoding="unicode")
    return OmeSet(xml, [document.images[number] for number in numbers], beside)


def find_ome_files(path: Path, xml: str) -> FileSet:
    """Return the files, by name, that a TIFF's description joins it with."""
    files = ome.files if (ome := read_ome_set(path, xml)) else (path.name,)
    return FileSet(files, sidecars=_find_holders(xml))


def _find_holders(xml: str | None) -> tuple[str, ...]:
    """The name of the file that a TIFF's description points to for its metadata, if it does."""
    if xml is None or "BinaryOnly" not in xml:
        return ()
    pointers = ElementTree.fromstring(xml).iterfind("{*}BinaryOnly")
    return tuple(Path(pointer.get("MetadataFile", "")).name for pointer in pointers)


@functools.lru_cache(maxsize=2)
def _read_holder(path: Path, version: object) -> _Document:
    """Cached, since every file of a plate may point to the same one."""
    if path.suffix.lower() in (".ome", ".xml"):
        return _Document(ElementTree.fromstring(path.read_bytes()))
    with tifffile.TiffFile(path) as file:
        return _Document(ElementTree.fromstring(file.ome_metadata or ""))


def _name_file(planes: Element) -> str:
    link = planes.find("{*}UUID")
    return "" if link is None else link.get("FileName", "")


def _adapt_for_tifffile(image: Element, name: str, own: str, missing: set[str]) -> Element:
    """Let tifffile find files by name, look for none that is missing, and reopen not its own."""
    image = copy.deepcopy(image)
    image.set("Name", name)
    for pixels in image.iterfind("{*}Pixels"):
        pixels[:] = [child for child in pixels if _name_file(child) not in missing]
        for child in pixels:
            for link in child.findall("{*}UUID"):
                link.text = link.get("FileName", own)
                if link.text == own:
                    child.remove(link)
    return image


def _read_image(image: Element, scene: str) -> Metadata:
    name, pixels = image.get("Name", ""), next(image.iterfind("{*}Pixels"), Element("Pixels"))
    depth, height, width = (
        to_microns(pixels.get(f"PhysicalSize{axis}"), pixels.get(f"PhysicalSize{axis}Unit", "µm"))
        for axis in "ZYX"
    )
    channels = [(each.get("Name"), each.get("Fluor", "")) for each in pixels.iterfind("{*}Channel")]
    names = [own if own and not PLACEHOLDER.search(own) else dye for own, dye in channels]
    scale = Metadata.of("µm", height or width, width, depth)[:2]
    return Metadata(*scale, names if any(names) else (), scene, _read_position(image), name)


def _read_position(image: Element) -> tuple[float, ...]:
    for tag, prefix in (("{*}Pixels/{*}Plane", "Position"), ("{*}StageLabel", "")):
        stated = next((each.attrib for each in image.iterfind(tag)), {})
        if {f"{prefix}Y", f"{prefix}X"} <= stated.keys():
            unit = to_microns(1, stated.get(f"{prefix}XUnit")) or 1  # else the stage's own
            return float(stated[f"{prefix}Y"]) * unit, float(stated[f"{prefix}X"]) * unit
    return ()


def _name_scenes(root: Element, images: list[Element]) -> list[str]:
    """Each image's well and field, or else the position or name that tells it from the others."""
    fields = {
        reference.get("ID"): name_field(
            _spell_row(int(well.get("Row", 0))), str(int(well.get("Column", 0)) + 1), str(field)
        )
        for well in root.iterfind("{*}Plate/{*}Well")
        for field, reference in enumerate(well.iterfind("{*}WellSample/{*}ImageRef"))
    }
    names = [image.get("Name", "") for image in images]
    labels = [image.find("{*}StageLabel") for image in images]
    positions = ["" if label is None else label.get("Name", "") for label in labels]
    several = sum(not is_extra(name) for name in names) > 1
    uses = Counter(names), Counter(positions)
    scenes = []
    for image, *own in zip(images, names, positions, strict=True):
        telling = [name for name, used in zip(own, uses, strict=True) if name and used[name] == 1]
        scenes.append(fields.get(image.get("ID")) or (telling[0] if several and telling else ""))
    return scenes


def name_field(row: str, column: str, field: str) -> str:
    return f"{row}{column.zfill(2)} field {field}"


def _spell_row(row: int) -> str:
    """A to Z, then AA and on, as a 1536-well plate has them."""
    return (_spell_row(row // 26 - 1) if row >= 26 else "") + chr(ord("A") + row % 26)
