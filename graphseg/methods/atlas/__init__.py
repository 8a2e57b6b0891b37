"""Multi-atlas segmentation: registration and label fusion."""
