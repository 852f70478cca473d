"""The stages of a run, and which are already done."""
