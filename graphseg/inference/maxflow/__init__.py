"""Minimum s-t cuts: exact inference for submodular energies."""
