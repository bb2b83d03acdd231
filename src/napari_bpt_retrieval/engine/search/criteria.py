"""What the user asks of the measurements. It is plain data, and changes no hit."""

import math
from dataclasses import dataclass
from numbers import Real
from typing import Any

from napari_bpt_retrieval.engine.errors import SettingsError


@dataclass(frozen=True)
class Filter:
    """Keeps the objects whose measurement lies in a range, both ends included.

    Attributes
    ----------
    column
        A column of the table of objects. True counts as 1, so `Filter("on_border", high=0)` leaves
        out the objects on the border.
    low, high
        In the column's own unit, such as µm² for `area_um2`. None is no limit.
    class_name
        The class that it is for. None is every class that has the column.

    Examples
    --------
    >>> large = results.rerun(filters=[Filter("area_px", low=5000)])
    >>> bool(large.tables().objects()["area_px"].min() >= 5000)
    True
    """

    column: str
    low: float | None = None
    high: float | None = None
    class_name: str | None = None

    def __post_init__(self) -> None:
        limits = [end for end in ("low", "high") if getattr(self, end) is not None]
        for end in limits:
            object.__setattr__(self, end, _number(getattr(self, end), self.column))
        if not limits or (self.low is not None and not self.keeps(self.low)):
            raise SettingsError(
                f"The filter on {self.column} needs a low or a high limit, or a low under a high."
            )

    def keeps(self, value: float | None) -> bool:
        """Whether a value is known to lie in the range."""
        return (
            value is not None
            and (self.low is None or value >= self.low)
            and (self.high is None or value <= self.high)
        )


@dataclass(frozen=True)
class Threshold:
    """Calls an object positive if its measurement is at least `value`, and else negative.

    Attributes
    ----------
    column, class_name
        As for a `Filter`.
    value
        In the column's own unit. Intensities are as the file stores them.
    name
        Such as the marker's. The tables get a column `NAME_positive`. Left out, it is `column`.

    Examples
    --------
    >>> called = results.rerun(thresholds=[Threshold("mean_red", 150, name="red")])
    >>> "red_positive_share" in called.counts()
    True
    """

    column: str
    value: float
    name: str = ""
    class_name: str | None = None

    def __post_init__(self) -> None:
        object.__setattr__(self, "value", _number(self.value, self.column))

    @property
    def title(self) -> str:
        """The column that it adds."""
        return f"{self.name or self.column}_positive"


def _number(value: Any, column: str) -> float:
    if not isinstance(column, str):
        raise SettingsError(f"{column!r} is no column. Give a column's name, as text.")
    if not (isinstance(value, Real) and math.isfinite(value)):
        raise SettingsError(f"The limit on {column} is {value!r}; give a number.")
    return float(value)
