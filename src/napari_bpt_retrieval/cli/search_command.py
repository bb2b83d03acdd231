"""`bpt-retrieval search`."""

import contextlib
from functools import partial
from pathlib import Path
from typing import Annotated, Any

import typer

from napari_bpt_retrieval import Collection, Request, Results, SearchSettings, Tables
from napari_bpt_retrieval.cli import options, overrides
from napari_bpt_retrieval.cli.console import format_count, tell, watch_progress
from napari_bpt_retrieval.cli.hit_tables import show_frame, show_hits, show_hits_as_json
from napari_bpt_retrieval.cli.options import Texts, option, split_items, switch
from napari_bpt_retrieval.errors import QueryError, SettingsError, TooManyHitsError
from napari_bpt_retrieval.frontend import EXPORT_FORMATS, SEARCH_SUFFIX

_QUICKLY_CHECKED = 2000  # images; with more, comparing all with the folder outlasts the search
_CLICK_SHARE = 0.2  # of its object: smaller paint was never meant as an outline
_USUAL_FORMATS = ("labels", "csv", "sheet")
_FORMATS_HELP = (
    f"What --out writes: all, or some of {', '.join(EXPORT_FORMATS)}. "
    f"Left out, {', '.join(_USUAL_FORMATS)}."
)
_KEEP_HELP = "Keep only the objects in this range, such as area_px=50.. or on_border=0."
_ROIS_HELP = "Regions to count in: label images or GeoJSON, named as the images."

_setting = partial(options.setting_option, SearchSettings)


def search(
    context: typer.Context,
    folder: options.Folder,
    query: options.Painted,
    top: Annotated[
        int | None, option("N", f"How many hits to list. Left out, {Request.top}.", min=1)
    ] = None,
    per_image: Annotated[int | None, option("N", "The most hits in one image.", min=1)] = None,
    cutoff: Annotated[
        float | None, option("DISTANCE", "List every hit up to this distance.", min=0)
    ] = None,
    found: Annotated[bool, switch("--found", "List every hit that is counted.")] = False,
    within: Annotated[
        Path | None, option("FILE", "Search the images of an earlier --json.")
    ] = None,
    checked: options.Checked = None,
    weight: Annotated[Texts, _setting("weights", "[LABEL:]NAME=WEIGHT")] = None,
    lock: Annotated[Texts, _setting("locked", "NAME")] = None,
    channel_weight: Annotated[Texts, _setting("channel_weights", "NAME=WEIGHT")] = None,
    missing_cost: Annotated[Texts, _setting("missing_cost", "[LABEL=]COST")] = None,
    required: Annotated[Texts, _setting("required", "LABEL")] = None,
    structure_weight: Annotated[float | None, _setting("structure_weight", "0..1")] = None,
    relative_position_weight: Annotated[
        float | None, _setting("relative_position_weight", "0..1")
    ] = None,
    relation_weight: Annotated[float | None, _setting("relation_weight", "0..1")] = None,
    enclosed: Annotated[bool | None, _setting("enclosed")] = None,
    rotations: Annotated[int | None, _setting("rotations", "N")] = None,
    mirrored: Annotated[bool | None, _setting("mirrored")] = None,
    size_range: Annotated[tuple[float, float] | None, _setting("size_range", "LEAST MOST")] = None,
    exact_paint: Annotated[bool | None, _setting("exact_paint")] = None,
    reading: Annotated[int | None, _setting("reading", "N")] = None,
    margin: Annotated[float | None, _setting("margin", "PIXELS")] = None,
    pieces_are_examples: Annotated[bool | None, _setting("pieces_are_examples")] = None,
    objects_only: Annotated[bool | None, _setting("objects_only")] = None,
    planes: Annotated[bool | None, _setting("planes")] = None,
    z_spacing: Annotated[float | None, _setting("z_spacing", "MICRONS")] = None,
    part_name: Annotated[Texts, _setting("part_names", "LABEL=NAME")] = None,
    inside: Annotated[Texts, _setting("inside", "CLASS=PARENT")] = None,
    keep: Annotated[Texts, option("[CLASS:]COLUMN=LOW..HIGH", _KEEP_HELP)] = None,
    positive: Annotated[
        Texts, option("[CLASS:]COLUMN=VALUE", "Call objects positive from this value on.")
    ] = None,
    rois: Annotated[Path | None, option("FOLDER", _ROIS_HELP)] = None,
    by: Annotated[
        Texts, option("A,B", "Print sums by folder, well, site, time, file or roi.")
    ] = None,
    index_dir: options.IndexDir = None,
    as_json: options.AsJson = False,
    out: Annotated[
        Path | None, option("DIR", "Export all that is counted, or with --top the listed hits.")
    ] = None,
    formats: Annotated[Texts, option("A,B", _FORMATS_HELP, "--format")] = None,
    accepted: Annotated[
        bool, switch("--accepted", "Keep only the accepted and checked hits.")
    ] = False,
    save: Annotated[Path | None, option("FILE", f"Save the search ({SEARCH_SUFFIX}).")] = None,
    overwrite: Annotated[
        bool, switch("--overwrite", "Let --out and --save replace files.")
    ] = False,
) -> None:
    """Find what is painted in MASK throughout an indexed folder.

    MASK is a label image of IMAGE's size, and one painted pixel is a click. Each value above 0 is
    one part of the thing. Options override a saved search's settings.
    """
    formats = _choose_formats(formats, out)
    collection = options.open_collection(folder, index_dir)
    request = overrides.apply_options(options.read_request(collection, query), context.params)
    is_counting = found or out is not None or request.cutoff is not None
    with watch_progress() as watch:
        results, stop, summary = collection.run(request, **watch), watch["stop"], ""
        if checked is not None:
            results = results.check_folder(checked)
        if rois is not None:
            results = overrides.add_rois(rois, results)
        sums = _sum_by(split_items(by), results.tables(stop=stop)) if by else None
        hits = results.apply_filters(results.found(stop=stop) if found else results)
        if accepted and not (hits := [hit for hit in hits if hit.grade > 0]):
            raise QueryError("--accepted needs a saved search with hits accepted in this folder.")
        if save is not None:
            results.save(save := options.add_suffix(save), overwrite)
            tell(f"Saved the search as {save}")
        if out is not None:
            is_all = not accepted and (found or top is None)
            which: Any = "found" if is_all else "accepted" if accepted else "listed"
            results.export(out, formats, which, overwrite, **watch)
            exported = results.apply_filters(results.found()) if is_all else hits
            tell(f"Exported {format_count(len(exported), 'hit')} to {out}")
        if is_counting or checked:
            with contextlib.suppress(TooManyHitsError):  # the best few are still shown
                summary = results.summary(stop=stop)
    if sums is not None:
        show_frame(sums, as_json=as_json)
    else:
        (show_hits_as_json if as_json else show_hits)(hits, results.part_names)
    for line in summary.splitlines():
        tell(line)
    _tell_left_out(results, thoroughly=is_counting or len(collection) <= _QUICKLY_CHECKED)
    _tell_caveats(results, collection)


def _sum_by(groups: list[str], tables: Tables) -> Any:
    if "roi" not in groups:
        return tables.counts_by(*groups)
    if groups != ["roi"] or (table := tables.counts_in_rois()).empty:
        raise SettingsError("--by roi takes no other group, and needs regions from --rois.")
    return table


def _choose_formats(texts: Texts, out: Path | None) -> list[str]:
    """A wrong format is refused now, and not after the search."""
    if texts is not None and out is None:
        raise SettingsError("--format needs --out, the folder to export to.")
    formats = split_items(texts or _USUAL_FORMATS) or ["nothing"]
    if unknown := [name for name in formats if name not in (*EXPORT_FORMATS, "all")]:
        known = ", ".join(EXPORT_FORMATS)
        raise SettingsError(f"Cannot export {unknown[0]}. Choose from {known}.")
    return list(EXPORT_FORMATS) if "all" in formats else formats


def _tell_left_out(results: Results, *, thoroughly: bool) -> None:
    if thoroughly and (left_out := results.left_out()):
        tell(left_out)
    elif results.passed_over:
        tell(
            f"{format_count(len(results.passed_over), 'file')} changed since indexing and had to "
            "be left out. `bpt-retrieval index` brings the index up to date."
        )


def _tell_caveats(results: Results, collection: Collection) -> None:
    for name, (painted, searched) in results.example_areas.items():
        if searched != painted > _CLICK_SHARE * searched:
            tell(
                f'The paint of "{name}" ({painted:,} px) seemed rough, so the object that it marks '
                f"was searched ({searched:,} px). --exact-paint takes the paint as it is."
            )
    for name, used in results.searched_channels.items():
        if len(used) < len(collection.channels):
            tell(f'"{name}" was found by {", ".join(used)}. All channels are measured.')
    if unplaced := len(results.unplaced_marks):
        tell(
            f"{format_count(unplaced, 'mark')} of the saved search could not be placed: the images "
            "have changed, or are not in this folder. Saving again keeps them."
        )
    if n_absent := len(results.unplaced_checks):
        tell(
            f"{format_count(n_absent, 'check')} of the saved search lie in images that are not "
            "here. They teach, but settle nothing in this folder."
        )
    if results.is_network_outdated:
        tell("The checks have changed since the network was trained. `train` brings it up to date.")
    if not results.proven:
        tell("These are the best layouts found within the step limit, not proven the best.")
