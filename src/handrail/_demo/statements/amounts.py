"""Amounts as people and spreadsheets write them."""

import re
import unicodedata
from collections.abc import Sequence
from decimal import Decimal

from handrail._demo.statements.spelling import Spelling

_SIGNS = {"US$": "USD", "$": "USD", "€": "EUR", "£": "GBP", "₺": "TRY", "TL": "TRY", "¥": "JPY", "₹": "INR"}
_CURRENCY = re.compile(r"US\$|[$€£₺¥₹]|(?<![A-Za-z])(?:[A-Z]{3}|TL)(?![A-Za-z])")
_TYPOGRAPHY = str.maketrans({"\u2212": "-", "\u2013": "-", "\u2019": "'"})
_DIGITS = r"([\d.,' ]+)"
_NEGATIVE = re.compile(rf"-{_DIGITS}|{_DIGITS}(?:-|DR)|\({_DIGITS}\)", re.IGNORECASE)
_POSITIVE = re.compile(rf"\+?{_DIGITS}|{_DIGITS}(?:\+|CR)", re.IGNORECASE)


def _number_pattern(mark: str, other: str) -> re.Pattern[str]:
    group = f"[{other}' ]"
    thousands = rf"[1-9]\d{{0,2}}(?:{group}\d{{3}}){{1,4}}"
    lakhs = rf"[1-9]\d?(?:{group}\d\d){{1,5}}{group}\d{{3}}"
    return re.compile(rf"(?=.*\d)(\d{{0,15}}|{thousands}|{lakhs})(?:[{mark}](\d*))?")


_SCIENTIFIC = re.compile(r"[-+]?\d(?:[.,]\d{1,17})?[Ee][-+](?:0?\d|1[0-4])")
_NUMBERS = {".": _number_pattern(".", ","), ",": _number_pattern(",", ".")}


def read_amounts(cells: Sequence[tuple[int, str]], decimal_mark: str | None) -> list[Decimal]:
    """Read a column of (line, text) cells."""
    return Spelling("amount", "--decimal-mark", "-1234.50", _readings).read(cells, decimal_mark)


def currency_in(text: str) -> str:
    """The code of the currency that a cell or a heading names, or an empty string."""
    found = _CURRENCY.search(unicodedata.normalize("NFKC", text))
    return _SIGNS.get(found[0], found[0]) if found else ""


def _readings(text: str) -> dict[str, Decimal]:
    bare = _CURRENCY.sub("", unicodedata.normalize("NFKC", text).translate(_TYPOGRAPHY), count=1).strip()
    if bare == "-":  # Zero, in a spreadsheet's accounting format.
        return dict.fromkeys(_NUMBERS, Decimal(0))
    if _SCIENTIFIC.fullmatch(bare):
        return dict.fromkeys([m for m in _NUMBERS if m in bare] or _NUMBERS, Decimal(bare.replace(",", ".")))
    negative = _NEGATIVE.fullmatch(bare)
    signed = negative or _POSITIVE.fullmatch(bare)
    if not signed:
        return {}
    digits = "".join(signed.groups("")).strip()
    readings = {}
    for mark, pattern in _NUMBERS.items():
        if number := pattern.fullmatch(digits):
            whole = re.sub(r"\D", "", number[1])
            readings[mark] = Decimal(f"{'-' if negative else ''}{whole}.{number[2] or ''}")
    return readings
