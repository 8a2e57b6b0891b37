"""Partitions with no fixed number of labels: multicut, or correlation clustering."""
