"""What OME-XML says of its images, and of the files that hold them."""

from collections import Counter
from pathlib import Path
from typing import Any, NamedTuple
from xml.etree import ElementTree
from xml.etree.ElementTree import Element

import tifffile

from napari_bpt_retrieval.engine.errors import ImageError
from napari_bpt_retrieval.engine.images.readers.metadata import (
    Metadata,
    is_extra,
    is_placeholder,
    micrometres,
    pixel_size,
    well_and_field,
)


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


def ome_images(root: Element) -> list[Metadata]:
    """The images of a document, in its order."""
    images = root.findall("{*}Image")
    return [*map(_metadata, images, _scenes(root, images))]


def ome_set(path: Path, xml: str | None) -> OmeSet | None:
    """The set of a TIFF with this description; None if it has no OME metadata that can be read."""
    try:
        root = ElementTree.fromstring(xml or "")
        own_uuid = root.get("UUID")
        for holder in metadata_holders(xml):
            root = ElementTree.fromstring(_document_in(path.with_name(holder)))
    except (ElementTree.ParseError, OSError, ValueError):
        return None
    elements, described = root.findall("{*}Image"), ome_images(root)
    own = _own_name(root, own_uuid, path.name)
    planes = (image.iterfind("{*}Pixels/{*}TiffData") for image in elements)
    files_of = [dict.fromkeys(_file_of(data, own) for data in each) for each in planes]
    numbers, files = _find_connected(files_of, own)
    if not numbers:
        return None
    if own != path.name and len(files) > 1:
        raise ImageError(
            f"it is part of an image in several files, whose metadata calls it {own}; "
            "give it that name again, or remove it if it is a copy"
        )
    files = [path.name if name == own else name for name in files]
    beside = tuple(name for name in files if Path(name).name == name)  # it may not lead elsewhere
    missing = {name for name in files if name not in beside or not path.with_name(name).is_file()}
    for element in elements:
        root.remove(element)
    for number, original in enumerate(numbers):
        root.append(_for_tifffile(elements[original], str(number), own, missing))
    root.attrib.pop("UUID", None)
    xml = ElementTree.tostring(root, encoding="unicode")
    return OmeSet(xml, [described[number] for number in numbers], beside)


def metadata_holders(xml: str | None) -> tuple[str, ...]:
    """The name of the file that a TIFF's description points to for its metadata, if it does."""
    if xml is None or "BinaryOnly" not in xml:
        return ()
    pointers = ElementTree.fromstring(xml).iterfind("{*}BinaryOnly")
    return tuple(Path(pointer.get("MetadataFile", "")).name for pointer in pointers)


def _document_in(path: Path) -> bytes | str:
    if path.suffix.lower() in (".ome", ".xml"):
        return path.read_bytes()
    with tifffile.TiffFile(path) as file:
        return file.ome_metadata or ""


def _own_name(root: Element, own_uuid: str | None, name: str) -> str:
    """What the metadata calls this file, which may have been renamed since."""
    links = root.iterfind("{*}Image/{*}Pixels/{*}TiffData/{*}UUID")
    uuids = {link.get("FileName", name): link.text for link in links}
    same = [other for other, uuid in uuids.items() if uuid == own_uuid or len(uuids) == 1]
    return same[0] if same and name not in same else name


def _file_of(planes: Element, own: str) -> str:
    link = planes.find("{*}UUID")
    return own if link is None else link.get("FileName", own)


def _find_connected(files_of: list[dict[str, None]], own: str) -> tuple[list[int], list[str]]:
    """The images that are tied to the file `own` through shared files, and those files in order."""
    reached: set[str] = set()
    wider, numbers = {own}, []
    while wider != reached:
        reached = wider
        numbers = [n for n, files in enumerate(files_of) if not files or reached & files.keys()]
        wider = reached.union(*(files_of[number] for number in numbers))
    files = dict.fromkeys(name for number in numbers for name in files_of[number])
    return numbers, list(files | {own: None})


def _for_tifffile(image: Element, name: str, own: str, missing: set[str]) -> Element:
    """Let tifffile find files by name, look for none that is missing, and reopen not its own."""
    image.set("Name", name)
    for pixels in image.iterfind("{*}Pixels"):
        pixels[:] = [child for child in pixels if _file_of(child, own) not in missing]
        for child in pixels:
            for link in child.findall("{*}UUID"):
                link.text = link.get("FileName", own)
                if link.text == own:
                    child.remove(link)
    return image


def _metadata(image: Element, scene: str) -> Metadata:
    name, pixels = image.get("Name", ""), next(image.iterfind("{*}Pixels"), Element("Pixels"))
    depth, height, width = (
        micrometres(pixels.get(f"PhysicalSize{axis}"), pixels.get(f"PhysicalSize{axis}Unit", "µm"))
        for axis in "ZYX"
    )
    names = [_channel_name(channel) for channel in pixels.iterfind("{*}Channel")]
    size = pixel_size(height or width, width, "µm")
    return Metadata(size, depth, names if any(names) else (), scene, _stage_position(image), name)


def _stage_position(image: Element) -> tuple[float, ...]:
    for tag, prefix in (("{*}Pixels/{*}Plane", "Position"), ("{*}StageLabel", "")):
        stated = next((each.attrib for each in image.iterfind(tag)), {})
        if {f"{prefix}Y", f"{prefix}X"} <= stated.keys():
            unit = micrometres(1, stated.get(f"{prefix}XUnit")) or 1  # else the stage's own
            return float(stated[f"{prefix}Y"]) * unit, float(stated[f"{prefix}X"]) * unit
    return ()


def _channel_name(channel: Element) -> str:
    name = channel.get("Name", "")
    return ("" if is_placeholder(name) else name) or channel.get("Fluor", "")


def _scenes(root: Element, images: list[Element]) -> list[str]:
    """Each image's well and field, or else the position or name that tells it from the others."""
    fields = {
        reference.get("ID"): well_and_field(
            _row_letters(int(well.get("Row", 0))), str(int(well.get("Column", 0)) + 1), str(field)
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


def _row_letters(row: int) -> str:
    """A to Z, then AA and on, as a 1536-well plate has them."""
    return (_row_letters(row // 26 - 1) if row >= 26 else "") + chr(ord("A") + row % 26)
