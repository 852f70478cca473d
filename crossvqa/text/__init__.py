"""Normalisation, questions as the models read them, word pieces and the vocabulary."""
