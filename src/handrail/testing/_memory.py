"""Notices effects on objects in memory, such as a fake provider's list of payments."""

import contextlib
import inspect
import sqlite3
import sys
import sysconfig
from collections import deque
from collections.abc import Iterator, Mapping
from decimal import Decimal
from functools import cache
from itertools import islice
from types import CodeType, FunctionType, ModuleType, SimpleNamespace
from typing import Any
from unittest.mock import NonCallableMock

MOST_OBJECTS = 5000
MOST_ITEMS = 50  # of one container
_LIBRARIES = tuple(sysconfig.get_path(name) for name in ("stdlib", "purelib", "platlib"))


class Snapshot:
    """The sizes of the collections, and the counts and amounts, that can be reached from `roots` in the user's code."""

    def __init__(self, roots: Mapping[str, object]) -> None:
        self._roots = roots
        self._before = _measure(roots)

    def changes(self) -> list[str]:
        after = _measure(self._roots)
        changed = [name for name, before in self._before.items() if after.get(name, before) != before]
        return [f"changed {name} in memory" for name in changed[:3]]


def _measure(roots: Mapping[str, object]) -> dict[str, object]:
    measures: dict[str, object] = {}
    seen: set[int] = set()
    waiting = deque(roots.items())
    while waiting and len(seen) < MOST_OBJECTS:
        name, value = waiting.popleft()
        if type(value) in (int, Decimal):
            measures[name] = str(value)
        elif id(value) not in seen:
            seen.add(id(value))
            if isinstance(value, list | dict | set | deque):
                measures[name] = len(value)
            elif isinstance(value, NonCallableMock):
                measures[name] = len(value.mock_calls)
            elif isinstance(value, sqlite3.Connection):
                with contextlib.suppress(sqlite3.Error):  # it is closed
                    measures[name] = value.total_changes
            waiting.extend(_parts(name, value))
    return measures


def _parts(name: str, value: Any) -> Iterator[tuple[str, object]]:
    if isinstance(value, dict):
        yield from ((f"{name}[{key!r:.40}]", item) for key, item in list(islice(value.items(), MOST_ITEMS)))
    elif isinstance(value, list | tuple):
        yield from ((f"{name}[{index}]", item) for index, item in enumerate(value[:MOST_ITEMS]))
    elif inspect.ismethod(value):
        yield from ((name, value.__func__), ("self", value.__self__))
    elif isinstance(value, FunctionType):
        yield from _variables(value) if _is_own(value.__module__) else ()
    elif isinstance(value, ModuleType):
        members = vars(value) if _is_own(value.__name__) else {}
        yield from ((f"{name}.{key}", item) for key, item in list(members.items()) if not key.startswith("__"))
    elif isinstance(value, SimpleNamespace) or _is_own(type(value).__module__):
        yield from ((f"{name}.{key}", item) for key, item in list(getattr(value, "__dict__", {}).items()))


def _variables(function: FunctionType) -> Iterator[tuple[str, object]]:
    for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
        with contextlib.suppress(ValueError):  # not assigned yet
            yield name, cell.cell_contents
    yield from (
        (name, function.__globals__[name]) for name in _names(function.__code__) if name in function.__globals__
    )


def _names(code: CodeType) -> list[str]:
    return [
        *code.co_names,
        *(name for inner in code.co_consts if isinstance(inner, CodeType) for name in _names(inner)),
    ]


@cache
def _is_own(module: str | None) -> bool:
    """Libraries keep pools and counters of their own, which are no effects."""
    if module is None or module.partition(".")[0] in ("handrail", *sys.stdlib_module_names):
        return False
    return not (getattr(sys.modules.get(module), "__file__", None) or "").startswith(_LIBRARIES)
