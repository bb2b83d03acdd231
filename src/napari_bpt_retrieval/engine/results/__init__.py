"""The hits of one search. Each module here gives `Results` the methods for one job."""

from napari_bpt_retrieval.engine.results.reporting import ReportableHits


class Results(ReportableHits):
    """A sequence of hits: the checked and accepted ones, the examples, and the rest, best first.

    Results never change: a call that teaches or searches again returns new ones. They keep the
    index and the scales that they were made with, so a cut-off means the same while indexing goes
    on.

    Attributes
    ----------
    request : Request
        What the user has given: the examples, the settings, the marks and the checks.
    method : Method
        The collection's method.
    unplaced_marks : tuple of Mark
        Marks whose image is not in this collection, or has changed. They are kept, and saved.

    Examples
    --------
    >>> asked = results.questions(4)
    >>> refined = results.refine(accepted=asked[:1], rejected=asked[1:])
    >>> len(refined.accepted)
    1
    >>> files = refined.export("hits", ["labels", "csv"])
    """
