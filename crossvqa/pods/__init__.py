"""Checks a job against a TPU type, and starts it on one.

`launch` takes a command line and writes those of Google's tools, so this folder holds their flags.
"""
