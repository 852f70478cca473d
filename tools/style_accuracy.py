"""Prints how many of a run's questions a bag-of-words classifier gives to their own style.

It is a logistic regression on the styles' training questions, with each style weighted alike. The
filter `off_style` reads words too, so the share is also given for all that the writer proposed.
"""

import argparse

import numpy as np
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from tabulate import tabulate

from crossvqa.data.splits import REJECTED
from crossvqa.runs.finished import FinishedRun
from crossvqa.runtime import storage


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("run")
    run = FinishedRun(parser.parse_args().run)
    real = [(e.question, s) for s in run.summary["styles"] for e in run.read_training_questions(s)]
    regression = LogisticRegression(class_weight="balanced", max_iter=1000)
    classifier = make_pipeline(TfidfVectorizer(), regression).fit(*zip(*real, strict=True))
    rows = []
    for split in run.grid:
        kept = [pair.question for pair in split.read_pairs()]
        rejected = [record["question"] for record in storage.read_lines(split.folder / REJECTED)]
        shares = [
            100 * np.mean(classifier.predict(asked) == split.manifest["style"]) if asked else None
            for asked in (kept, kept + rejected)
        ]
        rows.append([split.name, len(kept), *shares])
    print(tabulate(rows, ["split", "questions", "in style %", "of all proposed %"], floatfmt=".0f"))


if __name__ == "__main__":
    main()
