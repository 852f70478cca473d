"""Checks a job against a TPU type, and starts it on one."""
