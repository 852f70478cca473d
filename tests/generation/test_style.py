from crossvqa import Example
from crossvqa.generation.style import build_styles


def test_a_style_comes_from_its_questions_alone():
    asked = [("How many cats?", "0"), ("How many dogs?", "Two"), ("Why?", "so"), ("why", "")]
    examples = [Example(q, "", question=q, answers=(a,) * bool(a)) for q, a in asked]
    own, log = build_styles({"own": examples, "log": examples[3:]})
    assert own.prefixes == {"how many": 0.5, "why": 0.5} and log.prefixes == {"why": 1}
    assert (own.statistics, log.statistics) == ((0.5, 0.5), (1, 0.5))
    assert own.fingerprint != build_styles({"own": examples[::-1]})[0].fingerprint
