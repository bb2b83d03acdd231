"""Learning: from what the user has given to a scorer."""
