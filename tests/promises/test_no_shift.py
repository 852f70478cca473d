"""The negative control: one drawn source, cut at random in two, through the whole pipeline."""

import json
import random
import shutil

from crossvqa.scenes.sources import Scenes


def test_two_halves_of_one_source_show_no_shift(start, tmp_path):
    whole = Scenes(train_images=600, held_out_images=160).write(tmp_path / "scenes")["clean"]
    header, *rows = (whole / "questions.csv").read_text().splitlines()
    images = sorted({row.partition(",")[0] for row in rows})
    random.Random(0).shuffle(images)
    for name, own in (("one", images[::2]), ("other", images[1::2])):
        for image in own:
            (tmp_path / name / image).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(whole / image, tmp_path / name / image)
        lines = [row for row in rows if row.partition(",")[0] in own]
        (tmp_path / name / "questions.csv").write_text("\n".join([header, *lines]))
    short = ["TRAIN_STEPS=500", "tagger/Training.steps=300", "classifier/Training.steps=150"]
    short += ["GeneratorConfig.num_layers=1", "generator/Training.learning_rate=6e-3"]
    start(
        *("run", "--recipe=demo", "--out", tmp_path / "run", *(f"--gin.{one}" for one in short)),
        *(f"--source={name}={tmp_path / name}" for name in ("one", "other")),
    ).finish()
    result = json.loads((tmp_path / "run" / "results" / "classifier.json").read_text())
    print(result["findings"], result["shift"])
    # Half-trained, so that there are mistakes to blame on something.
    assert all(30 < split["accuracy"]["value"] < 95 for split in result["splits"].values())
    for drop in result["shift"]["by_source"]["other"].values():
        # Three standard errors, since one honest 95% interval in twenty misses.
        assert abs(drop["value"]) < 0.75 * (drop["high"] - drop["low"])
