"""The parts of the dock. Each shows a part of the model and forwards the user's actions."""
