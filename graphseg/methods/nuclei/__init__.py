"""Nuclei as separate objects: the models ``nuclei`` and ``nuclei-published``."""
