"""The columns that every method stores for an item; docs/index-format.md defines each.

A descriptor's own columns are named after it. Columns of int8 are stored in strips.
"""

NODE_SPAN = "node.span"  # its first leaf, and the end of its leaves
NODE_GEOMETRY = "node.geometry"  # row, column and size, in working pixels
NODE_AXES = "node.axes"  # which way it is turned, in AXES_STEPs
NODE_KIND = "node.kind"  # the bits below
NODE_CORE = "node.core"  # the first and last of the other tree's leaves that hold its middle part
NODE_CUES = "node.cues"  # what speaks for its being an object
NODE_ODDS = "node.odds"  # with a trained network: its log-odds, for each class and label
TREE_LEAVES = "tree.leaves"  # how many leaves each tree has
LEAF_EXTENT = "leaf.extent"  # area, and length of outline on the image's edge
LEAF_EDGES = "leaf.edges"  # leaf, leaf, boundary length, contrast in CONTRAST_STEPs
LEAF_LOOK = "leaf.look"  # what mask refinement compares leaves by
LEAF_MAP = "leaf.map"  # for each tree, each working pixel's leaf plus 1, compressed
NETWORK_MAPS = "network.maps"  # with a trained network, in a z-stack: its maps, compressed

SEARCHABLE, SEGMENTED = 1, 2
LAYOUT_PART = 4  # a finer tile has it too, but perhaps not all of a layout that it is in
TRAINED = 8  # of a trained network's tree
CONTRAST_STEP = 1 / 64
AXES_STEP = 1 / 127
