"""Checking: drawing frames, taking in what the user says of them, and the error bar."""
