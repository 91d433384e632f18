"""Audit entries as CSV in which nothing is a formula."""

import csv
import io
import json
import unicodedata
from collections.abc import Iterable
from dataclasses import fields
from typing import Any

from handrail._operations.auditing import AuditEntry

FIELDS = [field.name for field in fields(AuditEntry)]


def values_of(entry: AuditEntry) -> dict[str, Any]:
    return {name: getattr(entry, name) for name in FIELDS} | {"at": f"{entry.at:%Y-%m-%dT%H:%M:%S.%f}Z"}


def csv_line(values: Iterable[object]) -> str:
    line = io.StringIO()
    # Every cell is quoted, or a spreadsheet that splits at semicolons would find a formula after one.
    csv.writer(line, quoting=csv.QUOTE_ALL, lineterminator="\n").writerow(map(_cell, values))
    return line.getvalue()


def _cell(value: object) -> str:
    text = "" if value is None else value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
    if not text.isprintable():
        text = "".join(char if char.isprintable() else json.dumps(char)[1:-1] for char in text)
    is_formula = unicodedata.normalize("NFKC", text.lstrip()[:1]) in ("=", "+", "-", "@")
    return f"'{text}" if is_formula else text
