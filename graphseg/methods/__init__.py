"""The applications: each one's features, potentials and object steps, together."""
