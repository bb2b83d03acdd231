"""Write the tables of docs/settings.md from the settings' declarations.

python scripts/write_settings_tables.py
"""

import re
from dataclasses import fields
from pathlib import Path

from napari_bpt_retrieval import IndexSettings, SearchSettings, get_method
from napari_bpt_retrieval.engine.declaring import describe_range

PAGE = Path(__file__).parents[1] / "docs/settings.md"
LINKS = {
    "method": "method.md",
    "smallest_object": "intensities.md#detail",
    "channels": "microscopy.md#channels",
    "axes": "microscopy.md#stacks-and-axes",
    "per_image_scaling": "intensities.md#intensity-ranges",
    "segmentations": "microscopy.md#existing-segmentations",
    "grouping": "microscopy.md#one-image-in-several-files",
    "weights": "method.md#descriptors",
    "relation_weight": "several-regions.md#how-the-parts-relate",
    "enclosed": "several-regions.md#one-part-inside-the-other",
    "channel_weights": "tables.md#find-on-some-channels-and-measure-all",
    "exact_paint": "method.md#rough-paint",
    "margin": "method.md#learning-from-checks",
    "planes": "stacks.md",
    "z_spacing": "stacks.md#the-distance-between-slices",
    "part_names": "tables.md#the-table-of-objects",
    "inside": "tables.md#a-class-inside-another",
}


def describe_default(settings, name):
    """Return a setting's default, or the methods' own where it is left to them."""
    value = getattr(settings(), name)
    if name in ("missing_cost", "structure_weight"):
        methods = (get_method(IndexSettings(each)) for each in ("default", "learned", "classic"))
        return ", ".join(f"{getattr(each, name)} in `{each.name}`" for each in methods)
    return "" if value in (None, {}, frozenset()) else f"`{value}`"


def make_table(settings):
    rows = ["| Setting | Label | Default | Range | Meaning |", "| --- " * 5 + "|"]
    for field in fields(settings):
        name = field.name
        cells = [
            f"[`{name}`]({LINKS[name]})" if name in LINKS else f"`{name}`",
            field.metadata["label"],
            describe_default(settings, name),
            describe_range(settings, name).removeprefix("from "),
            re.sub(r"\S*\(\?P\S*\)", r"`\g<0>`", field.metadata["help"]),  # a pattern is code
        ]
        rows.append(f"| {' | '.join(cells)} |")
    return "\n".join(rows) + "\n"


def with_current_tables(page):
    """Return the page with its two tables of settings made anew."""
    tables = map(make_table, (IndexSettings, SearchSettings))
    return re.sub(r"(?m)^\| Setting \| Label .*\n(\|.*\n)*", lambda _: next(tables), page)


if __name__ == "__main__":
    PAGE.write_text(with_current_tables(PAGE.read_text("utf-8")), "utf-8")
