"""Segment what is larger than memory, a tile at a time, on threads or on a Dask cluster.

A run samples the volume, fits the model once to that, solves each tile, mends the seams and
joins the objects. `run.segment_in_tiles` holds that order.
"""
