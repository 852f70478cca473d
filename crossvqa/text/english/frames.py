"""Finds the place in an open question where its answer would stand.

The rules cut a question before its first auxiliary verb. In "what color | is the cat", `asked` is
what follows the question word, and `rest` is the verb and all after it.
"""

import dataclasses
import functools
import re
from collections.abc import Callable, Sequence
from typing import NamedTuple

from crossvqa.text.english import grammar, phrases
from crossvqa.text.english.categories import categorize
from crossvqa.text.english.grammar import (
    ADVERBS,
    AUXILIARIES,
    BE,
    DETERMINERS,
    DO,
    HAVE,
    PREPOSITIONS,
    PRONOUNS,
    restore_capitals,
    singularize,
)
from crossvqa.text.english.phrases import QUALITIES_AND_NAMES
from crossvqa.text.questions import to_model_text

Words = Sequence[str]
Phrase = Callable[[str], str | None]

_GAP = "\0"
_PLURAL_VERBS = {"is": "are", "was": "were", "does": "do", "has": "have"}
_SINGULAR_VERBS = {many: one for one, many in _PLURAL_VERBS.items()}
_SIDES = ("side", "hand", "foot", "arm", "leg", "wrist")
_KIND_OF = re.compile(
    r"(?:kinds?|types?|sorts?|breed|species|style|piece|form|mode) of (?:an? )?(.+)"
)
_REQUEST = re.compile(r"^(?:(?:hi|hello|please|(?:can|could) you),? )*tell me,? (?:please )?")


@dataclasses.dataclass(frozen=True)
class Frame:
    """A yes/no question with a gap.

    Attributes:
        phrase: Words an answer so that it fits the gap.
        wants: What is asked for, as in `color`, `holding` or `room`.
        about: The noun that it is asked of.
        agrees: Whether the answer is the subject, so that the first word follows its number.
        before: Any sentences before the question.
    """

    words: Words
    phrase: Phrase
    wants: str
    about: str = ""
    agrees: bool = False
    before: str = ""

    @property
    def is_equation(self) -> bool:
        """Tells whether it is like "are these X?", where X must be as many as the subject."""
        return self.wants == "thing" or (len(self.words) == 3 and self.words[1] in PRONOUNS)

    def fill(self, answer: str) -> str | None:
        """Returns the question with an answer in its gap, or None if the answer does not fit."""
        if not (phrase := self.phrase(answer)):
            return None
        first, *rest = self.words
        is_about_many = len(rest) == 2 and rest[0] in ("these", "those", "they")
        if is_about_many and self.is_equation and phrase.startswith(("a ", "an ")):
            first, rest = "is", ["this", _GAP]
        if self.agrees:
            is_one = phrase.startswith(("a ", "an ", "exactly 1 "))
            is_many = not is_one and (phrase.startswith("exactly") or phrases.is_plural(phrase))
            verbs = _PLURAL_VERBS if is_many else _SINGULAR_VERBS
            first = verbs.get(first, first)
        return restore_capitals(self.before + " ".join([first, *rest]).replace(_GAP, phrase) + "?")


class Choice(NamedTuple):
    """An either-or question as two: about its answer, and about the `other` choice."""

    yes: str
    no: str
    other: str


class _Gapped(NamedTuple):
    """Words with a gap for the object, and the words that govern it, if any."""

    words: Words
    governor: str


def find_frame(question: str) -> Frame | None:
    """Turns an open question into a yes/no one with a gap, if a rule can.

    >>> find_frame("What is the woman holding?").fill("glass")
    'Is the woman holding a glass?'
    """
    if re.search("[#_]", question):
        return None
    before, said = _split_question(question)
    if len(said) > 1 and said[0] in ("in", "on", "at") and said[1] in ("what", "which"):
        preposition, *said = said
        if said[-1] not in PREPOSITIONS:
            said.append(preposition)
    verb = next((n for n, word in enumerate(said) if word in AUXILIARIES), len(said))
    asked, rest = said[:verb], said[verb:]
    if asked[:3] == ["what", "number", "of"]:
        asked = ["how", "many", *asked[3:]]
    found = None
    if asked[:2] == ["how", "many"] and asked[2:]:
        found = _frame_count(asked[2:], rest)
    elif asked and rest[1:] and {"or", "if", "when", "why", "how", "what"}.isdisjoint(rest):
        rule = _RULES.get(asked[0])
        found = rule(asked[1:], rest) if rule else None
    return found and dataclasses.replace(found, before=before)


def split_either_or(question: str, answer: str) -> Choice | None:
    """Asks about each choice of an either-or question alone, if a rule can.

    >>> split_either_or("Is that the front or back tire?", "front")
    Choice(yes='Is that the front tire?', no='Is that the back tire?', other='back')
    """
    before, said = _split_question(question)
    if said.count("or") != 1 or said[0] not in AUXILIARIES or "," in question:
        return None
    chosen, middle = answer.split(), said.index("or")
    start, end, size = said[:middle], said[middle + 1 :], len(chosen)
    # The question reads: stem, first, "or", lead, second, tail.
    lead = [word for word in end[:2] if word in DETERMINERS or word in ("in", "on", "at", "for")]
    if end[: len(lead)] != lead or len(end) == len(lead):
        lead = []
    stem, first = start[:-size], start[-size:]
    second, tail = end[len(lead) : len(lead) + size], end[len(lead) + size :]
    if chosen not in (first, second) or "not" in second or len(stem) <= max(1, len(lead)):
        return None
    if tail and _is_content(tail[0]):  # Both choices must then go with it.
        category = categorize(" ".join(second))
        are_alike = category in ("spatial", "color", "attribute")
        are_alike &= categorize(" ".join(first)) == category
        is_one_noun = len(tail) == 1 and not lead and stem[-1] in ("a", "an")
        if not (are_alike or (is_one_noun and categorize(answer) != "location")):
            return None
    if lead and set(stem[-len(lead) :]) <= DETERMINERS | PREPOSITIONS:
        stem = stem[: -len(lead)]
    about_first = _join_question(before, start + tail)
    about_second = _join_question(before, stem + lead + second + tail)
    if chosen == first:
        return Choice(about_first, about_second, " ".join(second))
    return Choice(about_second, about_first, " ".join(first))


def _split_question(question: str) -> tuple[str, list[str]]:
    """Returns any sentences before the question, and its words."""
    text = re.sub(r"[.,?! ]*\b(please|thanks|thank you)[.?! ]*$", "", to_model_text(question))
    *earlier, text = re.split(r"(?<=[.!?]) ", text.rstrip("?.! "))
    if (direct := _REQUEST.sub("", text)) != text:
        text = re.sub(r"^(what(?: colou?r)?) (.+) (is|are)$", r"\1 \3 \2", direct)
        text = re.sub("^the ", "what is the ", text)
    text = re.sub(r"^(?:hi, |hello, )?(what|where|who|how)(?:'?s)\b", r"\1 is", text)
    before = "".join(f"{sentence} " for sentence in earlier if not sentence.endswith("?"))
    return before, text.removeprefix("hi, ").replace(_GAP, "").split()


def _join_question(before: str, words: Words) -> str:
    text = re.sub(r"\ban? (\w+)", lambda match: phrases.add_article(match[1]), " ".join(words))
    return restore_capitals(f"{before}{text}?")


def _frame_count(things: Words, rest: Words) -> Frame | None:
    if not rest:  # "How many birds in the sky?"
        ends = (n for n, w in enumerate(things) if n and w in PREPOSITIONS - {"of"} | {"here"})
        end = next(ends, len(things))
        things, rest = things[:end], ["are", "there", *things[end:]]
    noun = " ".join(things)
    if not rest[1:] or things[0] == "of" or not phrases.is_plural(noun):
        return None
    phrase = functools.partial(phrases.word_count, things=noun)
    about = singularize(phrases.find_head(noun))
    if rest[1] != "there" and _has_subject(rest):
        gapped = _open_gap(rest)
        if gapped and gapped.governor:
            return Frame(gapped.words, phrase, "count", about)
        if gapped or rest[0] not in BE:
            return None
    is_one_word = len(rest) <= 3 and rest[1] in ("not", rest[-1])
    if rest[0] in BE and is_one_word and phrases.is_plural(rest[-1]):
        return None  # "How many are onions?" would need its last word to agree too.
    found = _frame_subject(rest, phrase, "count")
    return found and dataclasses.replace(found, about=about)


def _frame_what(asked: Words, rest: Words) -> Frame | None:
    if asked[:1] in (["one"], ["of"]) or len(asked) > 5 or not DETERMINERS.isdisjoint(asked[:2]):
        return None
    phrase, wants = _choose_phrase(asked)
    if _has_subject(rest):
        return _frame_object(asked, rest, phrase, wants)
    is_bare_noun = _may_be_noun(rest[1]) and rest[1] not in grammar.PARTICIPLES
    if wants == "color" and len(asked) == 1 and is_bare_noun:  # "What color is grass?"
        return _frame_object(asked, [rest[0], "the", *rest[1:]], phrase, wants)
    if not asked and rest[1] in grammar.NO_PREDICATES:
        return None
    if not asked and rest[1] in ("written", "printed", "spelled"):
        phrase, wants = phrases.word_quotation, "say"
    is_quality = phrase in (phrases.word_quality, phrases.word_color)
    if is_quality and rest[0] in BE and rest[1] in PREPOSITIONS:
        return Frame([rest[0], "the", *asked, *rest[1:], _GAP], phrase, wants, _find_topic(rest))
    return _frame_subject(rest, phrase, wants or rest[1])


def _frame_who(asked: Words, rest: Words) -> Frame | None:
    if asked:
        return None
    if not _has_subject(rest):
        return _frame_subject(rest, phrases.word_person, "person")
    if gapped := _open_gap(rest):
        return Frame(gapped.words, phrases.word_person, "person", _find_topic(rest))
    return None


def _frame_where(asked: Words, rest: Words) -> Frame | None:
    if asked or rest[0] not in BE or rest[-1] in ("from", "going", "headed", "heading", "to"):
        return None
    if rest[-1] in ("looking", "facing", "pointing"):
        return Frame([*rest, _GAP], phrases.word_direction, "direction", _find_topic(rest))
    said = rest[:-1] if rest[-1] in ("at", "in", "on") else rest
    return Frame([*said, _GAP], phrases.word_place, "place", _find_topic(rest))


def _frame_how(asked: Words, rest: Words) -> Frame | None:
    if rest[0] not in BE or len(asked) > 1 or _find_verbs(rest):
        return None
    phrase = functools.partial(phrases.word_measure, adjective=" ".join(asked))
    return Frame([*rest, _GAP], phrase, " ".join(["how", *asked]), _find_topic(rest))


_RULES = {
    "what": _frame_what,
    "which": _frame_what,
    "who": _frame_who,
    "where": _frame_where,
    "how": _frame_how,
}


def _frame_subject(rest: Words, phrase: Phrase, wants: str) -> Frame | None:
    """Frames a question whose answer is its subject, as in "what is on the plate?"."""
    verb, *said = rest
    if verb in BE and not BE.isdisjoint(said):
        return None
    if verb in grammar.MODALS and said[0] not in ("be", "have"):
        return None
    if verb in HAVE and said[0] != "been":
        words = ["does", _GAP, "have", *said]
    elif said == ["there"] or (verb in BE and said[0] == "there"):
        words = [verb, "there", _GAP, *said[1:]]
    elif verb in BE and (said[0] in PREPOSITIONS or said[0] == "here"):
        words = [verb, "there", _GAP, *said]
    else:
        words = [verb, _GAP, *said]
    return Frame(words, phrase, wants, singularize(phrases.find_head(" ".join(said))), agrees=True)


def _frame_object(asked: Words, rest: Words, phrase: Phrase, wants: str) -> Frame | None:
    """Frames a "what" question that has a subject of its own, as in "what is he holding?"."""
    about = _find_topic(rest)
    if wants in ("", "activity", "sport") and "doing" in rest:
        place = rest.index("doing")
        after = rest[place + 1 :]
        if after[:1] in (["to"], ["with"]):
            return None
        return Frame([*rest[:place], _GAP, *after], phrases.word_activity, "doing", about)
    if wants == "color" and rest[-1] not in PREPOSITIONS | {"wearing", "painted", "have"}:
        is_worn = len(asked) > 1 and not asked[-1].startswith("colo")
        if rest[0] in BE and not is_worn:
            return Frame([_correct_verb(rest), *rest[1:], _GAP], phrase, wants, about)
    gapped = _open_gap(rest)
    if not gapped or gapped.governor in ("do", "doing", "mean"):
        return None
    words, governor = gapped
    if governor == "like" and rest[0] in BE:
        words = [word for word in words if word != "like"]
    if not asked:
        phrase, wants = _choose_object_phrase(governor, about)
    elif phrase is phrases.word_quality:
        if not governor and wants in ("brand", "make", "model") and rest[2:]:
            words = ["is", "the", *asked, "of", *words[1:]]
        elif governor in ("in", "on") and wants in ("position", "direction"):
            phrase = functools.partial(_word_position, noun=asked[-1])
    return Frame(words, phrase, wants, about)


def _word_position(answer: str, noun: str) -> str | None:
    return phrases.word_quality(answer) and f"the {answer} {noun}"


def _choose_phrase(asked: Words) -> tuple[Phrase, str]:
    """Returns how to word the answer to "what ...", and what that asks for."""
    text = " ".join(asked)
    noun = singularize(phrases.find_head(text))
    if found := re.fullmatch(r"(?:\w+ )?colou?rs?(?: (?:of )?(.+))?", text):
        if not (colored := found[1]):
            return phrases.word_color, "color"
        return lambda a: phrases.word_color(a) and phrases.word_kind(a, colored), "color"
    if found := _KIND_OF.fullmatch(text):
        text, noun = found[1], singularize(phrases.find_head(found[1]))
        if noun not in QUALITIES_AND_NAMES:
            return functools.partial(phrases.word_kind, noun=text), noun
    if found := re.fullmatch(r"(?:brand|make|style|shape|size|flavor) (?:of )?(.+)", text):
        return functools.partial(phrases.word_kind, noun=found[1]), text
    if noun in _SIDES:
        return lambda a: f"the {a} {text}" if a in ("left", "right") else None, "side"
    if noun in QUALITIES_AND_NAMES:
        return phrases.word_quality, noun
    if noun == "room":
        return functools.partial(phrases.word_kind, noun=text), noun
    return phrases.word_thing, noun


def _choose_object_phrase(governor: str, about: str) -> tuple[Phrase, str]:
    """For a bare "what", the verb says what is wanted, or else the subject does."""
    if governor in ("say", "read", "spell", "saying"):
        return phrases.word_quotation, "say"
    if governor.startswith(("made", "constructed")):
        return phrases.word_quality, "material"
    if governor == "playing":
        return phrases.word_quality, "sport"
    if governor == "like" or (not governor and about in QUALITIES_AND_NAMES):
        if about.startswith("colo"):
            return phrases.word_color, "color"
        return phrases.word_quality, about
    return phrases.word_thing, governor or "thing"


def _open_gap(rest: Words) -> _Gapped | None:
    verbs = _find_verbs(rest)
    if rest[-1] in PREPOSITIONS and not (rest[-1] == "inside" and verbs):
        return _Gapped([*rest, _GAP], f"{rest[verbs[-1]]} {rest[-1]}" if verbs else rest[-1])
    for place in verbs:
        verb, after = rest[place], rest[place + 1 :]
        if after[1:] and after[0] in PREPOSITIONS and after[1] in PREPOSITIONS - {"to", "of"}:
            return _Gapped([*rest[: place + 2], _GAP, *after[1:]], f"{verb} {after[0]}")
        if after[1:] and after[0] == "to" and after[1] not in DETERMINERS:
            return _Gapped([*rest, _GAP], rest[-1]) if len(after) == 2 else None
        takes_object = rest[0] not in BE or verb.endswith("ing") or verb in ("called", "painted")
        has_object = after and after[0] in DETERMINERS
        if takes_object and verb not in grammar.INTRANSITIVE and not has_object:
            return _Gapped([*rest[: place + 1], _GAP, *after], verb)
    is_simple = rest[0] in BE and rest[-1] != "taken" and (AUXILIARIES - BE).isdisjoint(rest)
    return _Gapped([*rest, _GAP], "") if is_simple else None


def _has_subject(rest: Words) -> bool:
    """Tells whether a subject follows the first verb, so that the answer is not it."""
    verb, first = rest[:2]
    if verb in HAVE:
        return False
    return first in DETERMINERS or first in PRONOUNS or first.endswith("'s") or verb in DO


def _find_subject(rest: Words) -> str:
    ends = (n for n in range(2, len(rest)) if rest[n] in PREPOSITIONS or _is_verb(rest, n))
    return rest[next(ends, len(rest)) - 1]


def _find_topic(rest: Words) -> str:
    return singularize(_find_subject(rest))


def _correct_verb(rest: Words) -> str:
    """People often write "what color is his boots?"."""
    is_slip = rest[0] == "is" and rest[-1] == _find_subject(rest) and phrases.is_plural(rest[-1])
    return "are" if is_slip and rest[1] not in ("this", "that", "a") else rest[0]


def _find_verbs(rest: Words) -> list[int]:
    return [place for place in range(2, len(rest)) if _is_verb(rest, place)]


def _is_verb(rest: Words, place: int) -> bool:
    word, earlier, later = rest[place], rest[place - 1], rest[place + 1 : place + 2]
    is_pronoun = earlier in grammar.DEMONSTRATIVES and place == 2
    if (earlier in DETERMINERS and not is_pronoun) or earlier in PREPOSITIONS or "'" in earlier:
        return False
    if rest[0] not in BE:
        return word in grammar.VERBS and not (later and later[0] in grammar.VERBS)
    if word in grammar.NOT_VERBS or (word in grammar.MODIFIERS and later and _is_content(later[0])):
        return False
    is_participle = word in grammar.PARTICIPLES or word.endswith(("ing", "ed"))
    return is_participle and not (later and _may_be_noun(later[0]))


def _is_content(word: str) -> bool:
    return word not in PREPOSITIONS | DETERMINERS | ADVERBS


def _may_be_noun(word: str) -> bool:
    is_verbal = word.endswith(("ing", "ed")) or word in ("up", "out", "down")
    return _is_content(word) and not is_verbal
