"""Answerers, and their accuracy on a grid."""
