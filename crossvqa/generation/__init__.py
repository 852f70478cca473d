"""Writers, filters, and writing a grid of splits."""
