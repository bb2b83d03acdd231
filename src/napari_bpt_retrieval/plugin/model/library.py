"""The collection that the dock searches: a folder, or the open layers."""

import math
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path

from psygnal import Signal

from napari_bpt_retrieval import (
    Collection,
    IndexSettings,
    Method,
    Progress,
    RetrievalError,
    find_index,
    get_method,
    warm_up,
)
from napari_bpt_retrieval.errors import (
    DamagedIndexError,
    MissingExtraError,
    NoIndexError,
    OutdatedIndexError,
    StaleHitError,
    TooFineError,
)
from napari_bpt_retrieval.installing import missing_for_networks
from napari_bpt_retrieval.plugin.model.background import Background, Ticket
from napari_bpt_retrieval.plugin.model.canvas import LayerPixels
from napari_bpt_retrieval.plugin.model.glance import Glance, glance_at
from napari_bpt_retrieval.plugin.model.notices import Notices, Offer, counted

PROGRESS_INTERVAL = 0.25  # seconds; each step of the progress bar redraws napari's whole window
_TIMED_FOR = 3.0  # seconds of indexing before the time left is told
_FEW_PIXELS = 30_000_000  # about ten seconds of indexing


class Library:
    """Chooses the images, and indexes them in the background."""

    changed = Signal()
    progressed = Signal()
    #: Results made so far are void. The argument tells whether the images are other ones, too.
    dropped = Signal(bool)
    #: The user asked for the same images to be indexed anew.
    rebuilding = Signal()
    #: Indexing has failed or was stopped.
    interrupted = Signal()

    def __init__(self, background: Background, notices: Notices) -> None:
        self.folder: Path | None = None
        self.settings = IndexSettings()
        self.collection: Collection | None = None
        self.glance: Glance | None = None
        #: A new folder waits for the user to choose how it is indexed.
        self.awaits_choice = False
        self.progress: Progress | None = None
        self.seconds_left: float | None = None
        self.layers: Mapping[str, LayerPixels] = {}
        #: The detail that the painted query needs, if that is finer than the default.
        self.wanted_detail: Callable[[], int | None] = lambda: None
        #: Installs the networks, where napari has an installer.
        self.installer: Callable[[], object] | None = None
        self._indexed_layers: Mapping[str, LayerPixels] = {}
        self._notices = notices
        self._worker = background.worker(self._failed)
        self._compiler = background.worker(partial(notices.error, "index"))

    @property
    def method(self) -> Method:
        return get_method(self.settings)

    @property
    def channels(self) -> tuple[str, ...]:
        """The channels to choose from, as the first image has them."""
        if self.folder is not None:
            return self.glance.channels if self.glance else ()
        return next((pixels.names for pixels in self.layers.values() if pixels.names), ())

    @property
    def image_count(self) -> int:
        """How many images are indexed. A z-stack is one."""
        own = self.collection
        return 0 if own is None else len(own) - own.index.stacks.further_slices

    @property
    def busy(self) -> bool:
        return self._worker.busy

    @property
    def ready(self) -> bool:
        """Whether a search can run now."""
        current = self.folder is not None or self.layers == self._indexed_layers
        return current and self.collection is not None

    @property
    def has_few_open_pixels(self) -> bool:
        """Whether the open layers are the collection, and small enough to index unasked."""
        pixels = sum(math.prod(each.shape) for each in self.layers.values())
        return self.folder is None and 0 < pixels <= _FEW_PIXELS

    @property
    def compiling(self) -> bool:
        return self._compiler.busy

    def compile(self) -> None:
        self._compiler.start(lambda _: warm_up())

    def choose(self, folder: Path | None, settings: IndexSettings | None = None) -> None:
        """Search `folder` from now on, or with None the open layers.

        A folder that has an index keeps that index's settings. For one that has none, the user is
        asked, unless `settings` are given.
        """
        folder = folder and Path(folder).expanduser().resolve()
        if folder != self.folder:
            self.settings = settings or (IndexSettings() if self.folder else self.settings)
            self.folder, self.glance = folder, None
            self._drop(other_images=True)
        self._notices.clear("offer", "index", "grouping")
        if folder is not None:
            glance = partial(glance_at, folder, self.settings)
            self._worker.start(glance, partial(self._glanced, settings is None), self._stopped)
        self.changed.emit()

    def set_method(self, name: str) -> None:
        """Choose the method for a folder that awaits it."""
        self.settings = replace(self.settings, method=name)
        self.changed.emit()

    def offer_collection_of(self, image: Path) -> None:
        folder = find_index(image)
        if folder is not None and folder.resolve() != self.folder:
            text = f"{image.name} belongs to the indexed folder {folder.name}."
            self._notices.tell("offer", text, Offer("Use it", partial(self.choose, folder)))

    def set_layers(self, layers: Mapping[str, LayerPixels]) -> None:
        if layers != self.layers:
            self.layers = layers
            if self.folder is None and not self._indexed_layers.items() <= layers.items():
                self._drop(other_images=False)
            self.changed.emit()

    def prepare(self) -> None:
        """Start whatever indexing a search has to wait for."""
        if self.folder is None and self.layers != self._indexed_layers:
            self._drop(other_images=False)
        if self.collection is None and not (self.busy or self.awaits_choice):
            self._resume()

    def configure(self, settings: IndexSettings) -> None:
        """Index anew with other settings; with nothing to index yet, keep them for later."""
        self.settings = settings
        self._notices.clear("grouping")
        if self.folder is not None or self.collection is not None:
            self._drop(other_images=False)
            self.rebuilding.emit()
            self.build()
        self.changed.emit()

    def join_files(self, pattern: str) -> None:
        """Take up a grouping pattern. A folder that awaits its choice goes on waiting."""
        self._notices.clear("grouping")
        settings = replace(self.settings, grouping=pattern)
        if self.awaits_choice:
            self.settings = settings
            self.choose(self.folder)
        else:
            self.glance = self.glance and replace(self.glance, suggestion=None)
            self.configure(settings)

    def build(self, *, rebuild: bool = False) -> None:
        """Create the index, or bring it up to date."""
        self.awaits_choice = False
        if rebuild:
            self._drop(other_images=False)
            self.rebuilding.emit()
        is_new = self.folder is None or (self.glance is not None and self.glance.stored is None)
        if is_new and self.collection is None and self.settings.smallest_object is None:
            self.settings = replace(self.settings, smallest_object=self.wanted_detail())
        self._notices.clear("index", "rebuilt", "stale", "detail")
        if self.folder is not None:
            reuse = not rebuild and self.glance is not None and self.glance.stored == self.settings
            # With no glance, the settings that the folder's index has are not known here.
            settings = self.settings if self.glance or self.settings != IndexSettings() else None
            work = partial(self._index_folder, self.folder, settings, rebuild, reuse)
        elif self.layers:
            self._indexed_layers = self.layers
            work = partial(self._index_layers, self.layers, self.settings)
        else:
            self._failed(
                NoIndexError("There is nothing to search. Choose a folder, or open images.")
            )
            return
        self._worker.start(work, self._built, self._stopped)
        self.changed.emit()

    def stop(self) -> None:
        self._worker.stop()

    def report(self, topic: str, error: RetrievalError) -> None:
        """Show an error, with a button where indexing or installing cures it."""
        offer = None
        if (
            isinstance(error, TooFineError)
            and error.smallest_object != self.settings.smallest_object
        ):
            offer = self.finer_offer(error.smallest_object)
        elif isinstance(error, DamagedIndexError):
            offer = self._rebuild_offer()
        elif isinstance(error, StaleHitError | OutdatedIndexError):
            offer = Offer("Update index", self.build)
        elif isinstance(error, MissingExtraError) and self.installer and missing_for_networks():
            offer = Offer("Install", self.installer)
        self._notices.error(topic, error, offer)

    def offer_rebuild(self) -> None:
        text = "Discard the index, and index every image again?"
        self._notices.tell("index", text, self._rebuild_offer())

    def finer_offer(self, smallest_object: int) -> Offer:
        return Offer(
            f"Index at {smallest_object} px",
            lambda: self.configure(replace(self.settings, smallest_object=smallest_object)),
        )

    def _resume(self) -> None:
        if self.folder is not None and self.glance is None:
            self.choose(self.folder)  # its index may have other settings than those in hand
        else:
            self.build()

    def _rebuild_offer(self) -> Offer:
        return Offer("Rebuild", partial(self.build, rebuild=True))

    def _index_folder(
        self,
        folder: Path,
        settings: IndexSettings | None,
        rebuild: bool,
        reuse: bool,
        ticket: Ticket,
    ) -> Collection:
        searchable, show = 0, self._progress_reporter(ticket)

        def publish() -> None:
            ticket.post(partial(self._use, Collection.open(folder, upgrade=False)))

        def report(progress: Progress) -> None:
            nonlocal searchable
            show(progress)
            if progress.committed not in (0, searchable):
                searchable = progress.committed
                publish()

        if reuse:
            with suppress(NoIndexError, OutdatedIndexError):  # the build will tell
                publish()
        return Collection.build(
            folder, settings=settings, rebuild=rebuild, progress=report, stop=ticket.stop
        )

    def _index_layers(
        self, layers: Mapping[str, LayerPixels], settings: IndexSettings, ticket: Ticket
    ) -> Collection:
        return Collection.from_arrays(
            {name: pixels.view(settings.axes).source for name, pixels in layers.items()},
            settings,
            progress=self._progress_reporter(ticket),
            stop=ticket.stop,
        )

    def _progress_reporter(self, ticket: Ticket) -> Callable[[Progress], None]:
        due = 0.0
        # For each stage, its first step and when that came. What it waited for then is over.
        starts: dict[str, tuple[int, float]] = {}

        def report(progress: Progress) -> None:
            nonlocal due
            now, left = time.monotonic(), None
            if progress.done:
                done, then = starts.setdefault(progress.message, (progress.done, now))
                if progress.done > done and now - then > _TIMED_FOR:
                    left = (now - then) * (progress.total - progress.done) / (progress.done - done)
            if progress.total == 0:  # a notice, such as why everything is indexed again
                ticket.post(partial(self._notices.tell, "rebuilt", progress.message))
            elif now >= due:
                due = now + PROGRESS_INTERVAL
                ticket.post(partial(self._show, progress, left))

        return report

    def _glanced(self, asks: bool, glance: Glance) -> None:
        self.glance = glance
        self.settings = glance.stored or self.settings
        if asks and glance.estimates:
            self.awaits_choice = True
            self._offer_grouping()
            is_chosen = self.settings.method != IndexSettings().method
            self.set_method(self.settings.method if is_chosen else glance.suggested_method)
        else:
            self.build()

    def _show(self, progress: Progress, seconds_left: float | None) -> None:
        self.progress, self.seconds_left = progress, seconds_left
        self.progressed.emit()

    def _use(self, collection: Collection) -> None:
        self.collection, self.settings = collection, collection.settings
        self.glance = self.glance and replace(self.glance, stored=self.settings)
        self.changed.emit()

    def _built(self, collection: Collection) -> None:
        self.progress = None
        suggestion = self.glance and self.glance.suggestion
        told = [text for text in collection.notices if not (suggestion and text == suggestion.text)]
        if len(told) < len(collection.notices):  # here it comes with a button
            self._notices.clear("rebuilt")
            self._offer_grouping()
        if told:
            self._notices.tell("rebuilt", " ".join(told))
        self._use(collection)

    def _offer_grouping(self) -> None:
        if suggestion := self.glance and self.glance.suggestion:
            offer = Offer("Join", partial(self.join_files, suggestion.pattern))
            self._notices.tell("grouping", suggestion.text, offer)

    def _stopped(self) -> None:
        self.progress = None
        done = counted(self.image_count, "image")
        text = f"Indexing stopped; {done} can be searched."
        self._notices.tell("index", text, Offer("Resume", self._resume))
        self.interrupted.emit()
        self.changed.emit()

    def _failed(self, error: RetrievalError) -> None:
        self.progress = None
        self.report("index", error)
        self.interrupted.emit()
        self.changed.emit()

    def _drop(self, *, other_images: bool) -> None:
        self._worker.cancel()
        self.awaits_choice = False
        self.collection, self.progress, self._indexed_layers = None, None, {}
        self.dropped.emit(other_images)
