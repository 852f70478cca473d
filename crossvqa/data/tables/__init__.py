"""Records from every kind of table file, under standard column names."""
