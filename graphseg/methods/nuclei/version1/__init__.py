"""Prediction with the `nuclei` models that were trained and saved in format version 1."""
