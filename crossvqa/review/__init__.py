"""People check a sample of the splits."""
