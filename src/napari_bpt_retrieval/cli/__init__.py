"""The `bpt-retrieval` command."""

import atexit
import gc
import io
import logging
import sys
from collections.abc import Sequence

import typer

from napari_bpt_retrieval.cli.console import tell
from napari_bpt_retrieval.cli.demo_command import demo
from napari_bpt_retrieval.cli.index_commands import index, info
from napari_bpt_retrieval.cli.search_command import search
from napari_bpt_retrieval.cli.train_command import train
from napari_bpt_retrieval.errors import RetrievalError, StoppedError

__all__ = ["main"]

_USER_ERROR, _INTERRUPTED = 2, 130
_OBJECTS_BETWEEN_SWEEPS = 100_000  # at Python's 700, a long list of hits is swept again and again

app = typer.Typer(
    help="Paint a thing in one image, and get it back, with masks, from a whole collection.",
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
)
for command in (index, search, train, info, demo):
    app.command()(command)


def main(arguments: Sequence[str] | None = None) -> None:
    """Run a command, and exit."""
    if arguments is None:  # our own process: sweeping its imports costs a sixth of a search
        gc.freeze()
        gc.set_threshold(_OBJECTS_BETWEEN_SWEEPS)
        atexit.register(gc.freeze)
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):  # a console may lack a file name's script
            stream.reconfigure(errors="backslashreplace")
    logging.getLogger("tifffile").setLevel(logging.CRITICAL)  # bad files are listed by name
    try:
        app(arguments, prog_name="bpt-retrieval")
    except StoppedError as error:
        tell(str(error))
        sys.exit(_INTERRUPTED)
    except RetrievalError as error:
        tell(f"Error: {error}")
        sys.exit(_USER_ERROR)
