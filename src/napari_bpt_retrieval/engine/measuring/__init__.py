"""Measuring what was found: shapes, intensities, parts, children, groups and drawn regions."""
