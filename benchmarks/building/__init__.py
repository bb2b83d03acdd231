"""Making the labelled sets from their public sources. `build_sets.py` runs this."""
