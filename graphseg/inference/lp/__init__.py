"""Linear and integer programming over the local polytope."""
