"""Training a network on checked frames, and judging it on those that it has not seen."""
