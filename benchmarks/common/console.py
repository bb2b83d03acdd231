"""The arguments that the scripts take, and the lines that they print."""

import argparse
import atexit
import json
import shutil
import tempfile
from pathlib import Path


def argument_parser(description):
    return argparse.ArgumentParser(
        description=description, formatter_class=argparse.RawDescriptionHelpFormatter
    )


def data_parser(description, *flags):
    """Return a parser of DATA, --method, --cache, and switches with the names in `flags`."""
    parser = _indexing_parser(description, flags)
    parser.add_argument("data", type=Path, help="the folder that holds the sets")
    parser.add_argument("--method", default="default")
    return parser


def job_parser(description, *flags):
    """Return a parser like `data_parser`, for a script that is told which lists to run."""
    parser = _indexing_parser(description, flags)
    parser.add_argument("jobs", nargs="+", type=Path, help="files like those in benchmarks/lists/")
    parser.add_argument("--data", type=Path, required=True, help="the folder that holds the sets")
    parser.add_argument("--method", help="left out: what a new user gets")
    parser.add_argument("--queries", type=int, help="only each list's first few")
    return parser


def _indexing_parser(description, flags):
    parser = argument_parser(description)
    parser.add_argument(
        "--cache",
        type=Path,
        default=scratch_folder(),
        help="keep the indexes here; empty it when indexing code changes",
    )
    for flag in flags:
        parser.add_argument(flag, action="store_true")
    return parser


def scratch_folder():
    """Make a folder that is deleted when the script ends."""
    folder = tempfile.mkdtemp()
    atexit.register(shutil.rmtree, folder, ignore_errors=True)
    return Path(folder)


def report(**figures):
    rounded = {k: round(float(v), 3) if isinstance(v, float) else v for k, v in figures.items()}
    print(json.dumps(rounded), flush=True)
