"""The second stage: from a query and its marks to a Scorer."""
