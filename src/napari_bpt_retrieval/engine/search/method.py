"""What a method is made of."""

from dataclasses import dataclass, field

from napari_bpt_retrieval.engine.search.learning.learner import Learner
from napari_bpt_retrieval.engine.search.masking.segmenters import NodeSegmenter
from napari_bpt_retrieval.engine.search.overlap import OverlapRule
from napari_bpt_retrieval.engine.search.query.reader import Reader
from napari_bpt_retrieval.engine.search.retrieval.retriever import Retriever
from napari_bpt_retrieval.engine.search.settings import CostRecipe


@dataclass(frozen=True, kw_only=True)
class Method(CostRecipe):
    """A recipe for the index, and the stages of a search.

    Make a variant with `dataclasses.replace`, and give it to `Collection.build`.

    Attributes
    ----------
    name, colour_model, tree, descriptors, networks
        What is stored for each image.
    reader
        Turns paint into a query's regions.
    learner
        Fits a scorer to the query and the marks.
    retriever
        Finds the nodes that the scorer finds cheapest.
    segmenter
        Turns those nodes into masks.
    overlap
        Decides when two masks are the same object.
    missing_cost, structure_weight
        The defaults of ξ and ω_struct.

    Examples
    --------
    >>> from dataclasses import replace
    >>> strict = replace(collection.method, missing_cost=0.5)
    >>> Collection.open("photos", strict).method.missing_cost
    0.5
    """

    reader: Reader
    learner: Learner
    retriever: Retriever = field(default_factory=Retriever)
    segmenter: NodeSegmenter
    overlap: OverlapRule
