"""One module for each file format.

Each has ``describe(path, series) -> Stored``, which reads the header, and, if the format is
written too, ``write(path, image)``. Formats that share a library share a module.
"""
