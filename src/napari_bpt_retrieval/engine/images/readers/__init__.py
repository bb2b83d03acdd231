"""A module for each format, which gives its files as rasters. `images.files` chooses among them.

Each has a function `rasters(path, setting, raw)`, where `setting` is the axes setting, and `raw`
asks for a palette's indices. A module is imported when its first file is met, and its library
with it.
"""
