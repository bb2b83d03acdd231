"""The network that checked frames train, and the tree that its maps add to each image."""
