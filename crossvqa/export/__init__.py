"""Splits and predictions in the layouts of other tools."""
