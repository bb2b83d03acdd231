"""A module for each format, which gives its files as rasters. `images.files` chooses among them.

Each has `read_rasters(path, setting, raw)`, where `setting` is the axes setting, and `raw` asks for
a palette's indices. A module and its library are imported when its first file is met.
"""
