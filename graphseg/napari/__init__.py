"""The napari plugin: a reader, and a panel that runs and trains models."""
