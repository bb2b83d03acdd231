"""Stored nodes, and the kernels that run over all of them. Only this package knows `lanes`."""
