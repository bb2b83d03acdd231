"""What the dock knows and does, with no Qt and no napari.

There is one immutable `State`. The other modules hold three kinds of function of it. An action
returns the state after something that the user did. A rule brings the rest in line with that. A
plan names the background job that the state lacks. `session` lists the rules and the plans.
"""
