"""Finds the place in an open question where its answer would stand."""

import dataclasses
import functools
import re
from collections.abc import Callable, Sequence

from crossvqa.text.categories import categorize
from crossvqa.text.polar import lexicon, phrases
from crossvqa.text.polar.lexicon import AUXILIARIES, BE, DETERMINERS, DO, PREPOSITIONS, PRONOUNS
from crossvqa.text.questions import model_text, sentence_case, singular

Words = Sequence[str]
Phrase = Callable[[str], str | None]

_GAP = "\0"
_AGREEING = {"is": "are", "was": "were", "does": "do", "has": "have"}
_KIND_OF = re.compile(
    r"(?:kinds?|types?|sorts?|breed|species|style|piece|form|mode) of (?:an? )?(.+)"
)
_REQUEST = re.compile(r"^(?:(?:hi|hello|please|(?:can|could) you),? )*tell me,? (?:please )?")


@dataclasses.dataclass(frozen=True)
class Frame:
    """A yes/no question with a gap.

    Attributes:
        wants: What is asked for, as in `color`, `holding` or `room`.
        about: The noun that it is asked of.
        agrees: Whether the answer is the subject, so that the first word follows its number.
    """

    words: Words
    phrase: Phrase
    wants: str
    about: str = ""
    agrees: bool = False
    before: str = ""

    @property
    def is_equation(self) -> bool:
        """As "are these X?", where X must be as many as the subject."""
        return self.wants == "thing" or (len(self.words) == 3 and self.words[1] in PRONOUNS)

    def filled(self, answer: str) -> str | None:
        if not (phrase := self.phrase(answer)):
            return None
        first, *rest = self.words
        if rest[:1] in (["these"], ["those"], ["they"]) and self.is_equation and len(rest) == 2:
            first, rest = ("is", ["this", _GAP]) if re.match("an? ", phrase) else (first, rest)
        if self.agrees:
            is_one = phrase.startswith(("a ", "an ", "exactly 1 "))
            is_many = not is_one and (phrase.startswith("exactly") or phrases.is_plural(phrase))
            one = next((one for one, many in _AGREEING.items() if first == many), first)
            first = _AGREEING.get(one, one) if is_many else one
        return sentence_case(self.before + " ".join([first, *rest]).replace(_GAP, phrase) + "?")


def frame(question: str) -> Frame | None:
    """
    >>> frame("What is the woman holding?").filled("glass")
    'Is the woman holding a glass?'
    """
    before, said = _tokens(question)
    if said[:1] and said[0] in ("in", "on", "at") and said[1:2] in (["what"], ["which"]):
        said = [*said[1:], *[said[0]] * (said[-1] not in PREPOSITIONS)]
    if re.search("[#_]", question):
        return None
    verb = next((n for n, word in enumerate(said) if word in AUXILIARIES), len(said))
    asked, rest = said[:verb], said[verb:]
    found = None
    if asked[:3] == ["what", "number", "of"]:
        asked = ["how", "many", *asked[3:]]
    if asked[:2] == ["how", "many"] and asked[2:]:
        found = _count(asked[2:], rest)
    elif asked and rest[1:] and not {"or", "if", "when", "why", "how", "what"} & {*rest}:
        readers = {"what": _what, "which": _what, "who": _who, "where": _where, "how": _how}
        found = readers[asked[0]](asked[1:], rest) if asked[0] in readers else None
    return found and dataclasses.replace(found, before=before)


def either_or(question: str, answer: str) -> tuple[str, str, str] | None:
    """The question about the answer, that about the other choice, and that choice.

    >>> either_or("Is that the front or back tire?", "front")[:2]
    ('Is that the front tire?', 'Is that the back tire?')
    """
    (before, said), chosen = _tokens(question), answer.split()
    if said.count("or") != 1 or said[0] not in AUXILIARIES or "," in question:
        return None
    start, end, size = said[: said.index("or")], said[said.index("or") + 1 :], len(chosen)
    lead = [word for word in end[:2] if word in DETERMINERS or word in ("in", "on", "at", "for")]
    lead = lead if end[: len(lead)] == lead and end[len(lead) :] else []
    first, second, tail = start[-size:], end[len(lead) :][:size], end[len(lead) + size :]
    is_shared = categorize(" ".join(second)) in ("spatial", "color", "attribute")
    is_shared = is_shared and categorize(" ".join(first)) == categorize(" ".join(second))
    is_shared |= (
        len(tail) == 1
        and not lead
        and start[-size - 1 :][0] in ("a", "an")
        and categorize(answer) != "location"
    )
    if tail and not (is_shared or tail[0] in PREPOSITIONS | DETERMINERS | lexicon.ADVERBS):
        return None
    stem = start[:-size]
    if chosen not in (first, second) or "not" in second or len(stem) <= max(1, len(lead)):
        return None
    has_lead = lead and all(w in DETERMINERS | PREPOSITIONS for w in stem[-len(lead) :])
    options = [
        [*start, *tail],
        [*(stem[: -len(lead)] if has_lead else stem), *lead, *second, *tail],
    ]
    texts = [re.sub(r"\ban? (\w+)", lambda m: phrases.article(m[1]), " ".join(o)) for o in options]
    yes, no = (sentence_case(f"{before}{t}?") for t in (texts if chosen == first else texts[::-1]))
    return yes, no, " ".join(second if chosen == first else first)


def _tokens(question: str) -> tuple[str, list[str]]:
    """Any sentences before the question, and its words."""
    text = re.sub(r"[.,?! ]*\b(please|thanks|thank you)[.?! ]*$", "", model_text(question))
    *earlier, text = re.split(r"(?<=[.!?]) ", text.rstrip("?.! "))
    if (direct := _REQUEST.sub("", text)) != text:
        text = re.sub(r"^(what(?: colou?r)?) (.+) (is|are)$", r"\1 \3 \2", direct)
        text = re.sub("^the ", "what is the ", text)
    text = re.sub(r"^(?:hi, |hello, )?(what|where|who|how)(?:'?s)\b", r"\1 is", text)
    before = "".join(f"{sentence} " for sentence in earlier if not sentence.endswith("?"))
    return before, text.removeprefix("hi, ").replace(_GAP, "").split()


def _has_subject(rest: Words) -> bool:
    """Whether a subject follows the first verb, so that the answer is not it."""
    first = rest[1]
    if rest[0] in ("has", "have"):
        return False
    return first in DETERMINERS or first in PRONOUNS or first.endswith("'s") or rest[0] in DO


def _is_verb(rest: Words, place: int) -> bool:
    word, earlier, later = rest[place], rest[place - 1], rest[place + 1 : place + 2]
    is_pronoun = earlier in ("this", "that", "these", "those") and place == 2
    if (earlier in DETERMINERS and not is_pronoun) or earlier in PREPOSITIONS or "'" in earlier:
        return False
    if rest[0] not in BE:
        return word in lexicon.VERBS and not (later and later[0] in lexicon.VERBS)
    if word in lexicon.NOT_VERBS or (word in lexicon.MODIFIERS and later and _is_content(later[0])):
        return False
    is_participle = word in lexicon.PARTICIPLES or word.endswith("ed")
    return (word.endswith("ing") or is_participle) and not (later and _is_noun_after(later[0]))


def _is_content(word: str) -> bool:
    return word not in PREPOSITIONS | DETERMINERS | lexicon.ADVERBS


def _is_noun_after(word: str) -> bool:
    return (
        _is_content(word) and not word.endswith(("ing", "ed")) and word not in ("up", "out", "down")
    )


def _subject(rest: Words) -> str:
    ends = (n for n in range(2, len(rest)) if rest[n] in PREPOSITIONS or _is_verb(rest, n))
    return rest[next(ends, len(rest)) - 1]


def _about(rest: Words) -> str:
    return singular(_subject(rest))


def _agreeing(rest: Words) -> str:
    """People often write "what color is his boots?"."""
    is_slip = rest[0] == "is" and rest[-1] == _subject(rest) and phrases.is_plural(rest[-1])
    return "are" if is_slip and rest[1] not in ("this", "that", "a") else rest[0]


def _gap(rest: Words) -> tuple[Words, str] | None:
    """The words with a gap for the object, and the word that governs it, if any."""
    verbs = [n for n in range(2, len(rest)) if _is_verb(rest, n)]
    if rest[-1] in PREPOSITIONS and not (rest[-1] == "inside" and verbs):
        return [*rest, _GAP], " ".join([*(rest[n] for n in verbs[-1:]), rest[-1]])
    for place in verbs:
        verb, after = rest[place], rest[place + 1 :]
        if after[1:] and after[0] in PREPOSITIONS and after[1] in PREPOSITIONS - {"to", "of"}:
            return [*rest[: place + 2], _GAP, *after[1:]], f"{verb} {after[0]}"
        if after[:1] == ["to"] and after[1:] and after[1] not in DETERMINERS:
            return ([*rest, _GAP], rest[-1]) if len(after) == 2 else None
        takes_object = rest[0] not in BE or verb.endswith("ing") or verb in ("called", "painted")
        has_object = after and after[0] in DETERMINERS
        if takes_object and verb not in lexicon.INTRANSITIVE and not has_object:
            return [*rest[: place + 1], _GAP, *after], verb
    is_simple = rest[0] in BE and rest[-1] != "taken" and not AUXILIARIES & {*rest[1:]} - BE
    return ([*rest, _GAP], "") if is_simple else None


def _as_subject(rest: Words, phrase: Phrase, wants: str) -> Frame | None:
    verb, *said = rest
    if (verb in BE and BE & {*said}) or (verb in lexicon.MODALS and said[0] not in ("be", "have")):
        return None
    if verb in ("has", "have"):
        words = [verb, _GAP, *said] if said[0] == "been" else ["does", _GAP, "have", *said]
    elif said == ["there"] or (verb in BE and said[0] in PREPOSITIONS | {"there", "here"}):
        words = [verb, "there", _GAP, *said[said[0] == "there" :]]
    else:
        words = [verb, _GAP, *said]
    return Frame(words, phrase, wants, singular(phrases.head(" ".join(said))), agrees=True)


def _count(things: Words, rest: Words) -> Frame | None:
    if not rest:  # "How many birds in the sky?"
        ends = (n for n, w in enumerate(things) if n and w in PREPOSITIONS - {"of"} | {"here"})
        end = next(ends, len(things))
        things, rest = things[:end], ["are", "there", *things[end:]]
    if not rest[1:] or things[0] == "of" or not phrases.is_plural(" ".join(things)):
        return None
    noun = " ".join(things)
    phrase, about = functools.partial(phrases.counted, things=noun), singular(phrases.head(noun))
    if rest[1] != "there" and _has_subject(rest) and (rest[0] not in BE or _gap(rest)):
        found = _gap(rest)
        return Frame(found[0], phrase, "count", about) if found and found[1] else None
    if (
        rest[0] in BE
        and len(rest) <= 3
        and phrases.is_plural(rest[-1])
        and rest[1] in ("not", rest[-1])
    ):
        return None  # "How many are onions?" would need its last word to agree too.
    subject = _as_subject(rest, phrase, "count")
    return subject and dataclasses.replace(subject, about=about)


def _bare(answer: str) -> str | None:
    return answer if answer.split()[0] not in PREPOSITIONS and len(answer.split()) < 5 else None


def _quoted(answer: str) -> str:
    return f'"{answer}"'


def _color(answer: str) -> str | None:
    return answer if categorize(answer) == "color" or answer in ("clear", "multicolored") else None


def _phrase_for(asked: Words) -> tuple[Phrase, str]:
    """How to put the answer to "what ...", and what that asks for."""
    text = " ".join(asked)
    noun = singular(phrases.head(text))
    if found := re.fullmatch(r"(?:\w+ )?colou?rs?(?: (?:of )?(.+))?", text):
        if not (colored := found[1]):
            return _color, "color"
        return lambda a: _color(a) and phrases.kind_of(a, colored), "color"
    if found := _KIND_OF.fullmatch(text):
        text, noun = found[1], singular(phrases.head(found[1]))
        if noun not in lexicon.QUALITIES | lexicon.NAMES:
            return functools.partial(phrases.kind_of, noun=text), noun
    if found := re.fullmatch(r"(?:brand|make|style|shape|size|flavor) (?:of )?(.+)", text):
        return functools.partial(phrases.kind_of, noun=found[1]), text
    if noun in lexicon.SIDES:
        return lambda a: f"the {a} {text}" if a in ("left", "right") else None, "side"
    if noun in lexicon.QUALITIES | lexicon.NAMES:
        return _bare, noun
    return functools.partial(phrases.kind_of, noun=text) if noun == "room" else phrases.thing, noun


def _what(asked: Words, rest: Words) -> Frame | None:
    if asked[:1] in (["one"], ["of"]) or len(asked) > 5 or DETERMINERS & {*asked[:2]}:
        return None
    phrase, wants = _phrase_for(asked)
    is_bare_noun = wants == "color" and len(asked) == 1 and _is_noun_after(rest[1])
    if not _has_subject(rest) and not (is_bare_noun and rest[1] not in lexicon.PARTICIPLES):
        if not asked and rest[1] in lexicon.NO_PREDICATES:
            return None
        if not asked and rest[1] in ("written", "printed", "spelled"):
            phrase, wants = _quoted, "say"
        if phrase in (_bare, _color) and rest[0] in BE and rest[1] in PREPOSITIONS:
            return Frame([rest[0], "the", *asked, *rest[1:], _GAP], phrase, wants, _about(rest))
        return _as_subject(rest, phrase, wants or rest[1])
    if is_bare_noun and not _has_subject(rest):
        rest = [rest[0], "the", *rest[1:]]
    about = _about(rest)
    if wants in ("", "activity", "sport") and "doing" in rest:
        after = rest[rest.index("doing") + 1 :]
        if after[:1] in (["to"], ["with"]):
            return None
        return Frame([*rest[: rest.index("doing")], _GAP, *after], phrases.activity, "doing", about)
    if wants == "color" and rest[-1] not in PREPOSITIONS | {"wearing", "painted", "have"}:
        is_worn = len(asked) > 1 and not asked[-1].startswith("colo")
        if rest[0] in BE and not is_worn:
            return Frame([_agreeing(rest), *rest[1:], _GAP], phrase, wants, about)
    if not (found := _gap(rest)) or found[1] in ("do", "doing", "mean"):
        return None
    words, governor = found
    if governor == "like" and rest[0] in BE:
        words = [word for word in words if word != "like"]
    if not asked:
        phrase, wants = _of_object(governor, about)
    elif not governor and wants in ("brand", "make", "model") and rest[2:]:
        words = ["is", "the", *asked, "of", *words[1:]] if phrase is _bare else words
    elif governor in ("in", "on") and phrase is _bare and wants in ("position", "direction"):
        phrase = lambda answer: _bare(answer) and f"the {answer} {asked[-1]}"  # noqa: E731
    return Frame(words, phrase, wants, about)


def _of_object(governor: str, about: str) -> tuple[Phrase, str]:
    """For a bare "what", the verb says what is wanted, or else the subject does."""
    if governor in ("say", "read", "spell", "saying"):
        return _quoted, "say"
    if governor.startswith(("made", "constructed")):
        return _bare, "material"
    if governor == "playing":
        return _bare, "sport"
    if governor == "like" or (not governor and about in lexicon.QUALITIES | lexicon.NAMES):
        return (_color, "color") if about.startswith("colo") else (_bare, about)
    return phrases.thing, governor or "thing"


def _who(asked: Words, rest: Words) -> Frame | None:
    def person(answer: str) -> str | None:
        return phrases.thing(answer) if phrases.head(answer) in lexicon.PEOPLE else None

    if asked:
        return None
    if not _has_subject(rest):
        return _as_subject(rest, person, "person")
    return Frame(found[0], person, "person", _about(rest)) if (found := _gap(rest)) else None


def _where(asked: Words, rest: Words) -> Frame | None:
    if asked or rest[0] not in BE or rest[-1] in ("from", "going", "headed", "heading", "to"):
        return None
    if rest[-1] in ("looking", "facing", "pointing"):
        direction = lambda answer: answer if answer in lexicon.DIRECTIONS else None  # noqa: E731
        return Frame([*rest, _GAP], direction, "direction", _about(rest))
    said = rest[:-1] if rest[-1] in ("at", "in", "on") else rest
    return Frame([*said, _GAP], phrases.place, "place", _about(rest))


def _how(asked: Words, rest: Words) -> Frame | None:
    def measure(answer: str) -> str | None:
        if re.fullmatch(r"\d+ (feet|foot|inches|years|meters)", answer):
            return f"{answer} {asked[0]}" if asked else None
        if answer.isdecimal():
            return f"{answer} years old" if "old" in asked and answer != "1" else None
        return answer if categorize(answer) == "attribute" else None

    if rest[0] not in BE or len(asked) > 1 or any(_is_verb(rest, n) for n in range(2, len(rest))):
        return None
    return Frame([*rest, _GAP], measure, " ".join(["how", *asked]), _about(rest))
