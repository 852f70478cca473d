"""The published vision-language models that run in Flax: one file describes each family."""
