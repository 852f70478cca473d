"""Featurizers: from pixels to the feature store."""
