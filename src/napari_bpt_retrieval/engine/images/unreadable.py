"""Errors that name the file which cannot be read."""

import contextlib
from collections.abc import Iterator

from napari_bpt_retrieval.engine.errors import ImageError, MissingExtraError
from napari_bpt_retrieval.engine.libraries import broken


class UnreadableError(ImageError):
    """The error of one named file."""

    def __str__(self) -> str:
        name, reason = self.args
        stop = "" if " install " in str(reason) else "."  # a full stop would spoil a command
        return f"Cannot read {name}: {reason}{stop}"


@contextlib.contextmanager
def explain_errors(name: str) -> Iterator[None]:
    """Turn whatever a decoder raises into an ImageError that names the image."""
    try:
        yield
    except UnreadableError:
        raise  # it names one of the image's files already
    except FileNotFoundError as error:
        raise UnreadableError(name, "there is no such file. Check the path") from error
    except (ImageError, MissingExtraError, PermissionError) as error:
        reason = getattr(error, "strerror", error)
        raise UnreadableError(name, reason) from error
    except Exception as error:  # decoders raise almost anything on a damaged file
        if isinstance(error, ImportError) or "'imagecodecs" in str(error):
            # Codecs are loaded on demand, and tifffile reports a lost one as a ValueError.
            library = (getattr(error, "name", None) or "imagecodecs").partition(".")[0]
            cause = broken("its compression", [library], error)
            raise UnreadableError(name, cause) from cause
        detail = " ".join(str(error).split()) or type(error).__name__
        raise UnreadableError(name, f"it is damaged, cut off or not an image ({detail})") from error
