"""Answer normalisation, categories and the vocabulary."""
