"""Where a long name may break across lines."""

import re

_LONGEST_PIECE = 16


def pieces(text: str) -> list[str]:
    """The parts that should each stay on one line.

    >>> pieces("hf:org/my_model, -2.5")
    ['hf:', 'org/', 'my_', 'model, ', '-2.5']
    """
    return re.findall(rf"-?[^_/:\s-]{{1,{_LONGEST_PIECE}}}[_/:-]?\s*|.", text, re.DOTALL)


def wrapped(text: str, width: int) -> list[str]:
    """
    >>> wrapped("photos_by_blind_users", 12)
    ['photos_by_', 'blind_users']
    """
    lines = [""]
    for piece in pieces(text):
        if lines[-1] and len(lines[-1] + piece.rstrip()) > width:
            lines.append("")
        lines[-1] += piece
    return [line.rstrip() for line in lines]
