"""Build the labelled sets from their public sources, and compare them with ours.

    python benchmarks/build_sets.py DATA [SET ...] [--archives DIR]

Each source is one commit of a GitHub repository, which benchmarks/lists/sources.json names. Its
archive is downloaded into DIR, unless it is there already, as OWNER-REPOSITORY.zip. A set that DATA
holds already is only compared. Most sets may not be passed on or used commercially: see each
repository for its terms.

Each line says in what a set differs from the one that the figures were measured on. The exit status
is 1 if a set could not be built, or lacks an image or an example that a list names.
"""

import json
import sys
import tempfile
import urllib.request
import zipfile
from pathlib import Path

from building import microscopy, photographs
from building.samples import fingerprint, write_set
from common.console import argument_parser, report
from common.sets import LISTS, Job

ARCHIVE_URL = "https://github.com/{repository}/archive/{commit}.zip"
SOURCES = json.loads((LISTS / "sources.json").read_text(encoding="utf-8"))


def download(source, archives):
    archive = archives / f"{source['repository'].replace('/', '-')}.zip"
    if not archive.exists():
        archives.mkdir(parents=True, exist_ok=True)
        draft = archive.with_suffix(".part")
        urllib.request.urlretrieve(ARCHIVE_URL.format(**source), draft)
        draft.replace(archive)
    return archive


def unpack(archive, prefixes, folder):
    """Extract the paths with these beginnings, and return the repository's root."""
    with zipfile.ZipFile(archive) as file:
        names = [n for n in file.namelist() if n.partition("/")[2].startswith(tuple(prefixes))]
        file.extractall(folder, names)
        return folder / file.namelist()[0].partition("/")[0]


def lists_of(name):
    """Return the lists that use a set, each with its contents."""
    specs = {file: json.loads(file.read_text(encoding="utf-8")) for file in LISTS.glob("*/*.json")}
    return {file: spec for file, spec in specs.items() if spec["set"] == name}


def build(name, data, archives):
    """Convert the images that the lists name. A failure leaves no part of the set behind."""
    archive = download(SOURCES[name], archives)
    data.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=data) as scratch:
        root, draft = unpack(archive, SOURCES[name]["paths"], Path(scratch)), Path(scratch) / "set"
        if name == "bccd":
            microscopy.write_bccd(root, draft)
        else:
            convert = getattr(microscopy, name, None) or getattr(photographs, name)
            images = sorted({image for spec in lists_of(name).values() for image in spec["images"]})
            write_set(draft, ((image, convert(root, Path(image).stem)) for image in images))
        draft.rename(data / name)


def compare(name, data):
    """Return how many objects a set has, and in what it differs. A list must be able to use it."""
    for job in (Job(file, data) for file in lists_of(name)):
        named = {(query["image"], n) for query in job.spec["queries"] for n in query["labels"]}
        if lacking := named - job.truth.kind.keys():
            raise ValueError(f"{job.name} has an example that the set lacks: {min(lacking)}")
    own, ours = fingerprint(data / name), SOURCES[name]["fingerprint"]
    differences = [key for key in ours if own[key] != ours[key]]
    return {"objects": own["objects"], "expected": ours["objects"], "differs_in": differences}


def main(arguments=None):
    parser = argument_parser(__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("sets", nargs="*", help=f"left out, all: {', '.join(SOURCES)}")
    parser.add_argument("--archives", type=Path, help="left out, DATA/archives")
    args, has_failed = parser.parse_args(arguments), False
    if unknown := set(args.sets) - SOURCES.keys():
        parser.error(f"there is no set {min(unknown)}")
    for name in args.sets or SOURCES:
        try:
            if not (args.data / name).exists():
                build(name, args.data, args.archives or args.data / "archives")
            report(set=name, **compare(name, args.data))
        except (OSError, ValueError, LookupError, zipfile.BadZipFile) as error:
            report(set=name, error=repr(error))
            has_failed = True
    return int(has_failed)


if __name__ == "__main__":
    sys.exit(main())
