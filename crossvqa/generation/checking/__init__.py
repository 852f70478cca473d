"""The checker: its scores, its threshold, and what it says of a split."""
