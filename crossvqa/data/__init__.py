"""Examples, pictures, the feature store and generated splits."""
