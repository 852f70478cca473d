"""Checks an install on four virtual CPU devices, with no download.

It reads drawn scenes, trains a generator for a few steps on a 2 × 2 mesh, decodes, writes the
splits, and reloads one through TFDS.
"""

import logging
import os
import sys
import tempfile

os.environ |= {
    "HF_HUB_OFFLINE": "1",
    "JAX_DISABLE_MOST_OPTIMIZATIONS": "1",  # Compiling would be most of the time.
    "JAX_NUM_CPU_DEVICES": "4",
    "JAX_PLATFORMS": "cpu",
}

import crossvqa
import crossvqa.tasks

SETTINGS = [
    "Scenes.train_images = 40",
    "Scenes.held_out_images = 4",
    "Recipe.train_classifiers = False",
    "Partitioning.num_partitions = 2",
    "TRAIN_STEPS = 120",
    "BATCH_SIZE = 16",
    "GeneratorConfig.num_layers = 1",
    "generator/Training.learning_rate = 1e-2",
    "tagger/Training.steps = 20",
    "Generation.batch_size = 16",
    "Generation.max_attempts = 4",
]
SPLIT = "i_night_qa_clean"


def main() -> None:
    import tensorflow_datasets as tfds

    log = logging.getLogger("crossvqa")
    log.addHandler(logging.StreamHandler())
    log.setLevel(logging.INFO)
    log.propagate = False
    with tempfile.TemporaryDirectory() as run:
        crossvqa.demo(run, gin_bindings=SETTINGS)
        if not (written := [record["question"] for record in crossvqa.records(run, split=SPLIT)]):
            sys.exit(f"Failed: the generator wrote no pair for {SPLIT}.")
        dataset = tfds.builder_from_directory(f"{run}/splits/{SPLIT}/1.0.0").as_dataset("test")
        if [record["question"].decode() for record in dataset.as_numpy_iterator()] != written:
            sys.exit(f"Failed: TFDS reads other questions from {SPLIT} than were written.")
    print(f"Passed: {len(written)} pairs were written and read back, such as {written[0]!r}")


if __name__ == "__main__":
    main()
