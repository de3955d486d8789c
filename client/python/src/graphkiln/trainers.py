"""Lets Hugging Face's trainers take the backend's name."""

import importlib
from typing import Any


def register() -> None:
    """Adds "graphkiln" to accelerate's backends, which Trainer goes by too. Call it before making either."""
    backends: Any = importlib.import_module("accelerate.utils").DynamoBackend
    if "GRAPHKILN" not in backends.__members__:
        # They are an enum, which has no public way to grow.
        member = str.__new__(backends, "GRAPHKILN")
        vars(member).update(_name_="GRAPHKILN", _value_="GRAPHKILN")
        backends._member_map_["GRAPHKILN"] = backends._value2member_map_["GRAPHKILN"] = member
        backends._member_names_.append("GRAPHKILN")
