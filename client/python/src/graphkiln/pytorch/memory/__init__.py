"""The memory budget of a step."""
