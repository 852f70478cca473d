"""Every word list and rule that holds only for English."""
