"""Scores a model's answers, and divides its drop between the images and the questions."""
