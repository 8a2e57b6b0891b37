"""Texture by epitomes: small wrapping images from which an image's patches could be cut."""
