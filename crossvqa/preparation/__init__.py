"""From sources to examples, features and a vocabulary in a data folder."""
