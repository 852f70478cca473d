"""Examples, images, the feature store and generated splits."""
