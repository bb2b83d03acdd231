"""Hits in z-stacks. A flat match is the seed of a volume, which is then scored as a whole."""
