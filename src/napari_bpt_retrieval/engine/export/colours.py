"""The colour of each query label, the same in napari, contact sheets and exports."""

Colour = tuple[int, int, int]

# Bright enough to outline anything, and without the green and red of the verdicts.
LABEL_COLOURS: tuple[Colour, ...] = (
    (0, 229, 255),
    (255, 214, 0),
    (255, 64, 224),
    (255, 145, 36),
    (104, 140, 255),
    (190, 255, 190),
    (190, 120, 255),
    (255, 255, 255),
)


def label_colour(label: int) -> Colour:
    return LABEL_COLOURS[(label - 1) % len(LABEL_COLOURS)]
