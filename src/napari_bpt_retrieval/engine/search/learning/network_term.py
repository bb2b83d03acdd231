"""The part of a distance that a trained network gives, to its own nodes and to the index's."""

from dataclasses import dataclass, replace

import numpy as np

from napari_bpt_retrieval.engine import schema
from napari_bpt_retrieval.engine.arrays import Floats, Longs
from napari_bpt_retrieval.engine.scanner.table import RegionTable
from napari_bpt_retrieval.engine.search.query.reader import Query
from napari_bpt_retrieval.engine.search.scoring.calibration import Calibration, logit
from napari_bpt_retrieval.engine.search.scoring.scorer import Scorer
from napari_bpt_retrieval.engine.search.settings import NETWORK_TERM
from napari_bpt_retrieval.engine.search.trained import TrainedNetwork
from napari_bpt_retrieval.engine.unet.odds import MOST_ODDS

MOST_TRUST = 0.9  # under 1, so that every other term still has a say
COUNTED_FROM = 0.15  # the network's probability
# In log-odds past the cut-off. What the other terms say beyond this counts in full, so that a
# size range or a rejected kind still rules out what the network likes.
_MOST_DOUBT = 8.0


@dataclass(frozen=True, eq=False)
class NetworkCorrection:
    """Moves a node's log-odds some of the way to those that the network gives it."""

    column: int
    calibration: Calibration
    trust: float

    @property
    def name(self) -> str:
        return NETWORK_TERM

    @property
    def allowance(self) -> float:
        most = MOST_ODDS - logit(COUNTED_FROM) + _MOST_DOUBT
        return self.trust * most / self.calibration.steepness

    def correct(self, table: RegionTable, nodes: Longs, costs: Floats) -> Floats:
        if schema.NODE_ODDS not in table.columns.array_names:  # their files could not be read
            return costs
        curve, theirs = self.calibration, table.per_node(schema.NODE_ODDS)[nodes, self.column]
        own = np.maximum(curve.steepness * (curve.cutoff - costs), -_MOST_DOUBT)
        gains = self.trust * (theirs.astype(np.float32) - logit(COUNTED_FROM) - own)
        return curve.with_gains(costs, gains)

    def least(self, table: RegionTable, bounds: Floats) -> Floats:
        """A corrected cost rises with the cost, so a bound is corrected like one."""
        nodes, least = np.flatnonzero(np.isfinite(bounds)), bounds.copy()
        least[nodes] = self.correct(table, nodes, bounds[nodes])
        return least


def trust_in(network: TrainedNetwork | None, query: Query, label: int) -> float:
    """Return the share of one label's log-odds that a network has, at the user's settings."""
    if network is None or query.settings.objects_only:
        return 0.0
    if sorted(network.columns_of(query.name)) != sorted(each.label for each in query.parts):
        return 0.0  # the class is new, or has been painted with other parts since
    strength = query.settings.strength_of(NETWORK_TERM, label)
    return min(strength * network.classes[query.name].trust, MOST_TRUST)


def with_network_term(scorer: Scorer, query: Query, network: TrainedNetwork | None) -> Scorer:
    """Return a scorer that also looks at the network's tree, if the network has a say."""
    trusts = [trust_in(network, query, each.label) for each in scorer.regions]
    if network is None or not any(trusts):
        return scorer
    columns = network.columns_of(query.name)
    regions = tuple(
        cost.with_correction(NetworkCorrection(columns[cost.label], scorer.calibration, trust))
        for cost, trust in zip(scorer.regions, trusts, strict=True)
    )
    # The network has seen how the parts' sizes vary. Their places still say which belong together.
    layout = replace(scorer.layout, size_weight=scorer.layout.size_weight * (1 - min(trusts)))
    return replace(scorer, regions=regions, layout=layout, kind=scorer.kind | schema.TRAINED)
