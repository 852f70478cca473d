"""The checker: its scores and its threshold."""
