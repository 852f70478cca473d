"""Models that reply to a prompt: one interface, one cache, and a file for each back end."""
