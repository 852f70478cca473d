"""Pure functions: accuracy, measures of generated text, and estimates with intervals."""
