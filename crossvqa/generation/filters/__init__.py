"""The tests that a proposed pair must pass."""
