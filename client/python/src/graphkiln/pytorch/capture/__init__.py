"""From the graphs that AOTAutograd traces to a request."""
