"""Removes reasoning that a model wrote into its text."""

import json

COMMON_TAGS = ("<think>", "</think>")


def without_reasoning(text: str, own_tags: tuple[str, str] = COMMON_TAGS) -> str:
    for opening, closing in dict.fromkeys([own_tags, COMMON_TAGS]):
        if opening in text or closing in text:
            text = _remove(text, opening, closing).strip()
    return text


def is_json(text: str) -> bool:
    try:
        json.loads(text)
    except (ValueError, RecursionError):
        return False
    return True


def _remove(text: str, opening: str, closing: str) -> str:
    *closed, last = text.split(closing)
    # A closing tag with no opening one ends reasoning that the chat template began.
    kept = "".join(piece.partition(opening)[0] for piece in closed if opening in piece) + last
    if is_json(kept):
        return kept  # an opening tag inside a string of a whole answer is quoted data
    if closed and opening not in text and is_json(text):
        return text
    return kept.partition(opening)[0]
