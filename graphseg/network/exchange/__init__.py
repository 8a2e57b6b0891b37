"""Networks to and from pgmpy, networkx and UAI files."""
