"""The moves of expansion and swap, and the message passing that gives them a head start."""
