"""The errors that a user can mend. All are kinds of `RetrievalError`."""

from napari_bpt_retrieval.engine.errors import (
    DamagedIndexError,
    ExportError,
    ImageError,
    IndexWriteError,
    MissingExtraError,
    NewerFormatError,
    NoIndexError,
    OutdatedIndexError,
    QueryError,
    RetrievalError,
    SettingsError,
    StaleHitError,
    StoppedError,
    TooFineError,
    TooManyHitsError,
)

__all__ = [
    "DamagedIndexError",
    "ExportError",
    "ImageError",
    "IndexWriteError",
    "MissingExtraError",
    "NewerFormatError",
    "NoIndexError",
    "OutdatedIndexError",
    "QueryError",
    "RetrievalError",
    "SettingsError",
    "StaleHitError",
    "StoppedError",
    "TooFineError",
    "TooManyHitsError",
]
