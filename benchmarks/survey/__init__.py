"""The time and memory of everything that a user can call, at three sizes, beside a peer."""
