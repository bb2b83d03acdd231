"""From the nodes of a target to the leaves of its mask."""
