"""What the dock has to tell the user: at most one message a topic."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

from psygnal import Signal


@dataclass(frozen=True)
class Offer:
    """A cure that takes one click."""

    label: str
    accept: Callable[[], object]


@dataclass(frozen=True)
class Notice:
    topic: str
    text: str
    offer: Offer | None
    is_error: bool


class Notices:
    """The standing messages; iteration gives the newest first."""

    changed = Signal()

    def __init__(self) -> None:
        self._by_topic: dict[str, Notice] = {}

    def __iter__(self) -> Iterator[Notice]:
        return reversed(list(self._by_topic.values()))

    def get(self, topic: str) -> Notice | None:
        return self._by_topic.get(topic)

    def tell(self, topic: str, text: str, offer: Offer | None = None) -> None:
        self._post(Notice(topic, text, offer, is_error=False))

    def error(self, topic: str, problem: object, offer: Offer | None = None) -> None:
        self._post(Notice(topic, str(problem), offer, is_error=True))

    def clear(self, *topics: str) -> None:
        if [self._by_topic.pop(topic) for topic in topics if topic in self._by_topic]:
            self.changed.emit()

    def accept(self, topic: str) -> None:
        """Take up what the topic's message offers."""
        offer = self._by_topic[topic].offer
        self.clear(topic)
        if offer:
            offer.accept()

    def _post(self, notice: Notice) -> None:
        self._by_topic.pop(notice.topic, None)
        self._by_topic[notice.topic] = notice
        self.changed.emit()


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def duration(seconds: float) -> str:
    """A time, rounded as befits an estimate."""
    if seconds < 55:
        return f"{max(5, 5 * round(seconds / 5))} s"
    return f"{seconds / 60:.0f} min" if seconds < 5400 else f"{seconds / 3600:.0f} h"
