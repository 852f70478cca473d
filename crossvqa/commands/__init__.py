"""The Python function behind each command, in a file of its name."""
