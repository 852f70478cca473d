"""Yes/no twins of open questions, by rules for English."""
