"""A run's folder: its stages, models and results, and what is already done."""
