"""Writers, filters, and writing a grid of splits. `assembly.py` puts them together."""
