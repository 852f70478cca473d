"""A run as one page, with its tables and figures."""
