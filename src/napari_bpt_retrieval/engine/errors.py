"""The one family of errors that a user can mend. Messages name the cause and the cure."""

import threading


class RetrievalError(Exception):
    """Something that the user can mend. The message names the cause and the cure.

    Examples
    --------
    >>> try:
    ...     SearchSettings(rotations=0)
    ... except RetrievalError as error:
    ...     print(error)
    rotations is 0; it should be from 1 to 72.
    """


class SettingsError(RetrievalError):
    """A setting is out of range, unknown, or at odds with another."""


class ImageError(RetrievalError):
    """An image cannot be read, is too large, or has ambiguous axes."""


class QueryError(RetrievalError):
    """The painted query cannot be searched."""


class TooFineError(QueryError):
    """A painted region is finer than the index resolves.

    Attributes
    ----------
    smallest_object
        A value of that setting, in pixels, that would resolve it.
    """

    def __init__(self, message: str, smallest_object: int = 0) -> None:
        super().__init__(message)
        self.smallest_object = smallest_object


class NoIndexError(RetrievalError):
    """The folder has no index, or no images to make one from."""


class DamagedIndexError(RetrievalError):
    """An index file is damaged or cut off."""


class OutdatedIndexError(RetrievalError):
    """The index was made by another recipe, or with other weights, than the one in use."""


class IndexWriteError(RetrievalError):
    """The index cannot be written: another writer, a full disk, or no permission."""


class NewerFormatError(RetrievalError):
    """An index or a saved search was written by a later release."""


class StaleHitError(RetrievalError):
    """A hit's file has changed or gone since it was indexed."""


class ExportError(RetrievalError):
    """An export or a saved search cannot be written or read."""


class MissingExtraError(RetrievalError):
    """A library or a model's weights are missing, too old or broken."""


class StoppedError(RetrievalError):
    """The user stopped the work."""


def check_stop(stop: threading.Event | None) -> None:
    if stop is not None and stop.is_set():
        raise StoppedError("Stopped.")


class TooManyHitsError(SettingsError):
    """A search has more hits than can be listed."""
