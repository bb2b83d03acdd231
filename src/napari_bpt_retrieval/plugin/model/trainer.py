"""Training a network on the checked frames, while the user goes on working."""

from functools import partial

from psygnal import Signal

from napari_bpt_retrieval import TRAINING_STEPS, Progress, RetrievalError, TrainedNetwork
from napari_bpt_retrieval.plugin.model.background import Background, Ticket
from napari_bpt_retrieval.plugin.model.classes import Classes, ObjectClass
from napari_bpt_retrieval.plugin.model.library import Library
from napari_bpt_retrieval.plugin.model.marks import Marks
from napari_bpt_retrieval.plugin.model.notices import Notices
from napari_bpt_retrieval.plugin.model.searcher import Searcher

#: With fewer checked objects, the held-out half cannot show whether a network helps.
FEWEST_OBJECTS = 30


class Trainer:
    """The network learns from the checks as they were when training began."""

    changed = Signal()

    def __init__(
        self,
        background: Background,
        notices: Notices,
        library: Library,
        classes: Classes,
        marks: Marks,
        searcher: Searcher,
    ) -> None:
        self.steps = TRAINING_STEPS
        #: How far the present stage has got, in per cent.
        self.progress = ""
        self._notices, self._library = notices, library
        self._marks, self._searcher = marks, searcher
        self._worker = background.worker(self._failed)
        self._renames: list[tuple[str, str]] = []
        classes.restyled.connect(self._on_restyled)

    @property
    def busy(self) -> bool:
        return self._worker.busy

    @property
    def checked_objects(self) -> int:
        return sum(len(own) for check in self._marks.checks for own in check.objects.values())

    @property
    def is_offered(self) -> bool:
        """Whether there is enough to learn from that no network has seen."""
        outcome = self._searcher.outcome
        if outcome is None or self.busy or self.checked_objects < FEWEST_OBJECTS:
            return False
        results = outcome.results
        can_learn = bool(results.method.learner.taught_terms)
        return can_learn and (results.network is None or results.is_network_outdated)

    def train(self) -> None:
        if (outcome := self._searcher.outcome) is None or not self.is_offered:
            return
        checks, steps, self._renames = self._marks.checks, self.steps, []

        def work(ticket: Ticket) -> TrainedNetwork | None:
            told = ""

            def report(progress: Progress) -> None:
                nonlocal told
                text = f"{progress.message}: {progress.done / max(progress.total, 1):.0%}"
                if text != told:
                    ticket.post(partial(self._show, told := text))

            results = outcome.with_checks(checks, ticket.stop)
            return results.train(steps=steps, progress=report, stop=ticket.stop).network

        self._notices.clear("training")
        self._worker.start(work, self._trained)
        self._show("Preparing to train…")

    def stop(self) -> None:
        self._worker.cancel()
        self._show("")

    def _show(self, progress: str) -> None:
        self.progress = progress
        self.changed.emit()

    def _trained(self, network: TrainedNetwork | None) -> None:
        if network:
            for old, new in self._renames:
                network = network.renamed(old, new)
            self._searcher.set_network(network)
            self._notices.tell("training", network.summary())
        self._show("")

    def _failed(self, error: RetrievalError) -> None:
        self._library.report("training", error)
        self._show("")

    def _on_restyled(self, restyled: ObjectClass, old_name: str) -> None:
        self._renames.append((old_name, restyled.name))
