"""Recipes, gin flags, and turning gin files into settings."""
