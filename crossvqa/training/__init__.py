"""The one training loop, with its batches, mesh and checkpoints."""
