"""The numbers that were fitted to labelled images, by fit_scorer.py and fit_network.py."""

import json
from importlib import resources
from typing import Any

FITTED: dict[str, Any] = json.loads(
    resources.files(__package__).joinpath("fitted.json").read_bytes()
)
