"""From an executable to a callable. Nothing here needs a traced graph."""
