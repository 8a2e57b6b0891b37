"""Unsupervised classes under a bias field: the models ``robust`` and ``robust-published``."""
