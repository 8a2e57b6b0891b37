"""What objects need to show themselves: HTML, RGB pictures and matplotlib axes."""
