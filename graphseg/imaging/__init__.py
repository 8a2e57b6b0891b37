"""Image operations that the potentials share. Arrays in, arrays out; none is public."""
