import dataclasses

import crossvqa
from crossvqa.data.splits import GeneratedPair
from crossvqa.scenes.sources import Scenes


def test_the_judge_can_fail_a_pair(scenes):
    true = [
        GeneratedPair(
            "", r["image_id"], "", r["question"], r["answers"], *["clean"] * 2, "", "", [], 0
        )
        for r in crossvqa.records(scenes["clean"])
        if r["question"]
    ]

    def judged(**changes):
        return list(Scenes().judge([dataclasses.replace(p, **changes) for p in true]).values())

    assert judged() == [100, 100]
    assert judged(answers=["banana"]) == [0, 100]
    assert judged(style="blurred") == [100, 0]
    assert judged(question="What color is the the?") == [0, 0]
    assert judged(image_id="val/09999.png")[0] < 50
