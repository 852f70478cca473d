"""The papers' tables, on a run's data."""
