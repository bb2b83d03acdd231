"""The third stage: the nodes of a collection that a Scorer finds cheapest."""
