"""`bpt-retrieval search`."""

import contextlib
import threading
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Annotated

import typer

from napari_bpt_retrieval import (
    Results,
    SearchSettings,
)
from napari_bpt_retrieval.cli import options, table_options
from napari_bpt_retrieval.cli.console import counted, progress_bar, stop_on_interrupt, tell
from napari_bpt_retrieval.cli.hit_tables import images_in, show_frame, show_hits, show_hits_as_json
from napari_bpt_retrieval.cli.index_commands import open_collection
from napari_bpt_retrieval.cli.options import AsJson, Folder, IndexDir, given, listed
from napari_bpt_retrieval.cli.queries import TOP, Checked, Query, request_of, with_suffix
from napari_bpt_retrieval.engine import export
from napari_bpt_retrieval.engine.errors import QueryError, SettingsError, TooManyHitsError

_QUICKLY_CHECKED = 2000  # images; with more, comparing all with the folder outlasts the search
_USUAL_FORMATS = ("labels", "csv", "sheet")

_option = partial(options.setting_option, SearchSettings)
_Texts = list[str] | None


def search(
    folder: Folder,
    query: Query,
    top: Annotated[
        int | None, typer.Option(min=1, metavar="N", help=f"How many hits; {TOP} otherwise.")
    ] = None,
    per_image: Annotated[
        int | None, typer.Option(min=1, metavar="N", help="At most this many hits in an image.")
    ] = None,
    cutoff: Annotated[
        float | None, typer.Option(min=0, metavar="DISTANCE", help="All the hits this near.")
    ] = None,
    found: Annotated[
        bool, typer.Option("--found", help="Every hit that counts as the thing, whatever --top is.")
    ] = False,
    within: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Only the images of an earlier --json.")
    ] = None,
    checked: Checked = None,
    weight: Annotated[_Texts, _option("weights", metavar="[LABEL:]NAME=WEIGHT")] = None,
    lock: Annotated[_Texts, _option("locked", metavar="NAME")] = None,
    channel_weight: Annotated[_Texts, _option("channel_weights", metavar="NAME=WEIGHT")] = None,
    missing_cost: Annotated[_Texts, _option("missing_cost", metavar="[LABEL=]COST")] = None,
    required: Annotated[_Texts, _option("required", metavar="LABEL")] = None,
    structure_weight: Annotated[float | None, _option("structure_weight", metavar="0..1")] = None,
    relative_position_weight: Annotated[
        float | None, _option("relative_position_weight", metavar="0..1")
    ] = None,
    relation_weight: Annotated[float | None, _option("relation_weight", metavar="0..1")] = None,
    enclosed: Annotated[bool | None, _option("enclosed")] = None,
    rotations: Annotated[int | None, _option("rotations", metavar="N")] = None,
    mirrored: Annotated[bool | None, _option("mirrored")] = None,
    size_range: Annotated[
        tuple[float, float] | None, _option("size_range", metavar="LEAST MOST")
    ] = None,
    exact_paint: Annotated[bool | None, _option("exact_paint")] = None,
    reading: Annotated[int | None, _option("reading", metavar="N")] = None,
    margin: Annotated[float | None, _option("margin", metavar="PIXELS")] = None,
    pieces_are_examples: Annotated[bool | None, _option("pieces_are_examples")] = None,
    objects_only: Annotated[bool | None, _option("objects_only")] = None,
    planes: Annotated[bool | None, _option("planes")] = None,
    z_spacing: Annotated[float | None, _option("z_spacing", metavar="MICRONS")] = None,
    part_name: Annotated[_Texts, _option("part_names", metavar="LABEL=NAME")] = None,
    inside: Annotated[_Texts, _option("inside", metavar="CLASS=PARENT")] = None,
    keep: table_options.Keep = None,
    positive: table_options.Positive = None,
    rois: table_options.Rois = None,
    by: table_options.By = None,
    index_dir: IndexDir = None,
    as_json: AsJson = False,
    out: Annotated[
        Path | None, typer.Option(metavar="DIR", help="Export all that is found, or the --top.")
    ] = None,
    formats: Annotated[
        _Texts,
        typer.Option(
            "--format",
            metavar="A,B",
            help=f"What --out writes: all, or some of {', '.join(export.FORMATS)}. "
            f"Left out, {', '.join(_USUAL_FORMATS)}.",
        ),
    ] = None,
    accepted: Annotated[
        bool, typer.Option("--accepted", help="Only the hits accepted in the saved search.")
    ] = False,
    save: Annotated[
        Path | None, typer.Option(metavar="FILE", help=f"Save the search ({export.SUFFIX}).")
    ] = None,
    overwrite: Annotated[
        bool, typer.Option("--overwrite", help="Let --out and --save replace earlier ones.")
    ] = False,
) -> None:
    """Find what is painted in MASK throughout an indexed folder.

    Each value of MASK above 0 is a region. Options override a saved search's settings.
    """
    chosen_formats = _formats(formats, out)
    collection = open_collection(folder, index_dir)
    request = request_of(collection, query)
    label_of = partial(options.label_number, "--required")

    parents = table_options.pairs("--inside", inside)
    for name in parents:
        request.class_named(name)

    def with_options(name: str, before: SearchSettings) -> SearchSettings:
        return replace(
            before,
            **options.merged_weights(weight, before.weights, before.label_weights),
            **options.merged_missing_costs(missing_cost, before.label_missing_costs),
            **given(
                locked=lock and frozenset(listed(lock)),
                channel_weights=channel_weight
                and {
                    **before.channel_weights,
                    **options.numbers_by_name("--channel-weight", channel_weight),
                },
                required=required and frozenset(map(label_of, listed(required))),
                structure_weight=structure_weight,
                relative_position_weight=relative_position_weight,
                relation_weight=relation_weight,
                enclosed=enclosed,
                rotations=rotations,
                mirrored=mirrored,
                size_range=size_range,
                exact_paint=exact_paint,
                reading=reading,
                margin=margin,
                pieces_are_examples=pieces_are_examples,
                objects_only=objects_only,
                planes=planes,
                z_spacing=z_spacing,
                part_names=part_name
                and {**before.part_names, **table_options.part_names(part_name)},
                inside=parents.get(name),
            ),
        )

    limits = given(per_image=per_image, cutoff=cutoff, within=within and images_in(within))
    limits |= table_options.criteria(keep, positive, [each.name for each in request.classes])
    classes = tuple(
        replace(each, settings=with_options(each.name, each.settings)) for each in request.classes
    )
    request = replace(request, classes=classes, **limits)
    if top is not None or request.cutoff is not None:
        request = replace(request, top=top)
    with stop_on_interrupt() as stop, progress_bar() as progress:
        results = collection.run(request, progress=progress, stop=stop)
        if checked is not None:
            results = results.check_folder(checked)
        if rois is not None:
            results = table_options.with_rois_in(rois, results)
        tables = results.tables(stop=stop)
        sums = tables.counts_by(*listed(by)) if by else None
        hits = tables.object_table.kept(results.found(stop=stop) if found else results)
        tables.object_table.positives(hits)  # an unknown column is refused before it is saved
        if accepted:
            hits = [hit for hit in hits if hit.grade > 0]
            if not hits:
                raise QueryError(
                    "--accepted needs a saved search with hits accepted in this folder."
                )
        if save is not None:
            path = with_suffix(save)
            results.save(path, overwrite)
            tell(f"Saved the search as {path}")
        if out is not None:
            is_chosen = accepted or top is not None
            exported = hits if is_chosen else tables.object_table.kept(results.found(stop=stop))
            export.export_hits(
                exported,
                out,
                results.report(stop=stop),
                formats=chosen_formats,
                overwrite=overwrite,
                progress=progress,
                stop=stop,
            )
            tell(f"Exported {counted(len(exported), 'hit')} to {out}")
        is_counting = found or out is not None or request.cutoff is not None
        summary = _summary(results, stop) if is_counting or checked else None
    if sums is not None:
        show_frame(sums, as_json=as_json)
    elif as_json:
        show_hits_as_json(hits, results.part_names)
    else:
        show_hits(hits)
    for line in (summary or "").splitlines():
        tell(line)
    _tell_left_out(results, thoroughly=is_counting or len(collection) <= _QUICKLY_CHECKED)
    _tell_caveats(results)


def _formats(texts: _Texts, out: Path | None) -> tuple[str, ...]:
    if texts is None:
        return _USUAL_FORMATS
    if out is None:
        raise SettingsError("--format needs --out, the folder to export to.")
    return export.FORMATS if "all" in listed(texts) else export.checked_formats(listed(texts))


def _summary(results: Results, stop: threading.Event) -> str | None:
    with contextlib.suppress(TooManyHitsError):  # the best few were asked for, and are shown
        return results.summary(stop=stop)
    return None


def _tell_left_out(results: Results, *, thoroughly: bool) -> None:
    if thoroughly and (left_out := results.left_out()):
        tell(left_out)
    elif results.passed_over:
        tell(
            f"{counted(len(results.passed_over), 'file')} changed since indexing and had to be "
            "left out. `bpt-retrieval index` brings the index up to date."
        )


def _tell_caveats(results: Results) -> None:
    for name, used in results.searched_channels.items():
        if len(used) < len(results.index_snapshot.space.names):
            tell(f'"{name}" was found by {", ".join(used)}. All channels are measured.')
    if unplaced := len(results.unplaced_marks):
        tell(
            f"{counted(unplaced, 'mark')} of the saved search could not be placed: the images "
            "have changed, or are not in this folder. Saving again keeps them."
        )
    if n_absent := len(results.unplaced_checks):
        tell(f"{counted(n_absent, 'check')} of the saved search could only teach in this folder.")
    if results.is_network_outdated:
        tell("The checks have changed since the network was trained. `train` brings it up to date.")
    if not results.proven:
        tell("These are the best layouts found within the step limit, not proven the best.")
