"""A quick run with four sources and three models, all with long names."""

import json
import zlib

import crossvqa
from crossvqa.scenes.sources import Scenes

SOURCES = {
    "catalogue_photographs_from_the_studio": "clean",
    "uploads_by_customers_on_their_phones": "blurred",
    "frames_from_the_warehouse_cameras_2026": "blurred",
    "photographs_taken_at_night_by_couriers": "night",
}
HOME, *FOREIGN = SOURCES
# How many of ten questions each gets right at home. The last also fails on one in ten.
MODELS = {
    "a_vision_language_model_tuned_on_the_catalogue": 9,
    "a_vision_language_model_as_it_was_published": 7,
    "an_endpoint_that_sometimes_gives_no_answer": 5,
}
FAILING = list(MODELS)[-1]
NOT_ASKED = "Failed to obtain answer via API."


def draw(*keys):
    return zlib.crc32(repr(keys).encode()) % 10


class Writer:
    def write(self, images, style):
        opening = next(iter(style.prefixes)).capitalize()
        for image in images:
            color = ("red", "green", "blue")[draw(image.id) % 3]
            yield crossvqa.Candidate(image, f"{opening} the color in my picture?", [color])
            yield crossvqa.Candidate(image, f"{opening} the shape on the left?", ["circle"])


def write_run(folder):
    drawn = Scenes(train_images=8, held_out_images=12).write(folder / "scenes")
    sources = {name: drawn[scenes] for name, scenes in SOURCES.items()}
    bindings = ["Generation.max_question_share = 1.0"]
    crossvqa.run(sources, run := folder / "run", writer=Writer(), filters=[], gin_bindings=bindings)
    asked = [(r["id"], r["answers"], r["image_source"], r["style"]) for r in crossvqa.records(run)]
    for name in list(SOURCES)[:3]:
        own = crossvqa.records(sources[name], split="val")
        asked += [(f"{name}/{r['id']}", r["answers"], name, name) for r in own if r["answers"]]
    for model, skill in MODELS.items():
        predictions = {}
        for key, answers, images, style in asked:
            is_right = draw(model, key) < skill - (images != HOME) - 3 * (style != HOME)
            fails = model == FAILING and not draw(key)
            predictions[key] = NOT_ASKED if fails else answers[0] if is_right else "hexagon"
        (file := folder / f"{model}.json").write_text(json.dumps(predictions))
        crossvqa.diagnose(run, predictions=file, home=HOME)
    crossvqa.write_report(run)
