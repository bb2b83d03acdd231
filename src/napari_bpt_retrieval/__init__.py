"""Paint a thing in one image, and get it back, with masks, from a whole collection."""
