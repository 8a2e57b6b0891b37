"""What the samplers share: chains, and the sweeps that move them."""
