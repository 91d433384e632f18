"""Hides a run's sensitive values wherever they recur in its family's data."""

import dataclasses
import re
from collections.abc import Iterable, Iterator
from typing import Any, TypeVar

from handrail._core.registry import Registry
from handrail._core.tools import MASK
from handrail._core.values import load
from handrail._patterns.toolbox import shown_name
from handrail._store import commands, following, runs
from handrail._store.transaction import Transaction

T = TypeVar("T")
# The fields of records that can hold a flow's data. All others are Handrail's own names, ids and amounts.
PAYLOADS = {"inputs", "result", "partial", "wait", "arguments", "details", "message", "explanation", "traceback"}
PAYLOADS |= {"consequence", "resource", "reason", "policy_reason", "decision_reason", "provider_id"}
PAYLOADS |= {"key", "ref", "version"}
LINKS = {"command", "child"}
SHORT = 4  # a shorter value is hidden only where it is a word of its own


class Mask:
    """With no values given, it hides every payload: the answer when nobody can say what is sensitive."""

    def __init__(self, values: Iterable[Any] | None) -> None:
        self._all = values is None
        self._values = {spelling.casefold() for value in values or () for spelling in _spellings(value)}
        ordered = sorted({spelling for value in values or () for spelling in _spellings(value)}, key=len, reverse=True)
        patterns = (re.escape(text) if len(text) >= SHORT else rf"(?<!\w){re.escape(text)}(?!\w)" for text in ordered)
        self._pattern = re.compile("|".join(patterns), re.IGNORECASE) if ordered else None

    def record(self, record: T) -> T:
        if not (self._all or self._pattern):
            return record
        if isinstance(record, tuple):
            return tuple(map(self.record, record))  # type: ignore[return-value]
        if not dataclasses.is_dataclass(record) or isinstance(record, type):
            return record
        values = {field.name: getattr(record, field.name) for field in dataclasses.fields(record)}
        hidden = {name: (self._data if name in PAYLOADS else self.record)(value) for name, value in values.items()}
        if "details" in hidden:  # ids link a step to its command or child
            hidden["details"] |= {name: values["details"][name] for name in values["details"].keys() & LINKS}
        if "digest" in hidden:  # with the other arguments in view, a short value could be guessed from it
            hidden["digest"] = hidden["key"] = MASK
        return dataclasses.replace(record, **hidden)

    def _data(self, value: Any) -> Any:
        if value is None or isinstance(value, bool):
            return value
        if self._all or self._pattern is None:
            return dict.fromkeys(value, MASK) if isinstance(value, dict) else MASK
        if isinstance(value, dict):
            return {self._pattern.sub(MASK, name): self._data(item) for name, item in value.items()}
        if isinstance(value, list):
            return list(map(self._data, value))
        if isinstance(value, str):
            return self._pattern.sub(MASK, value)
        return MASK if str(value) in self._values else value


def mask_for(tx: Transaction, registry: Registry, app: str, run_id: str) -> Mask:
    """A run passes values to its children and gets theirs back, so the whole family shares one mask."""
    run = runs.get(tx, run_id)
    if run is None:
        return Mask(None)
    root, values = run.root_id or run.id, []
    for its_app, name, version, inputs in following.family_inputs(tx, root):
        if its_app != app or (flow := registry.flows.get((name, version))) is None:
            return Mask(None)
        values += _picked(load(inputs), flow.sensitive)
    harmless = [name for name, tool in registry.tools.items() if not tool.sensitive]
    for name, arguments in following.family_calls(tx, root, but=harmless):
        tool, given = registry.tools.get(name), load(arguments)
        values += [given] if tool is None else _picked(given, tool.sensitive)
    for command in commands.of_run(tx, run_id) if run.commands else ():  # an edit is not in the journal yet
        values += _picked(load(command.arguments), load(command.sensitive))
    return Mask([*values, *_intended(tx, registry, root)])


def _intended(tx: Transaction, registry: Registry, root: str) -> Iterator[Any]:
    """A plan or an agent's turn shows the arguments of calls that have not been made, and may never be."""
    marked = {shown_name(name): tool.sensitive for name, tool in registry.tools.items() if tool.sensitive}
    for decision in following.family_decisions(tx, root) if marked else ():
        calls = decision.get("calls") or decision.get("steps")
        for call in calls if isinstance(calls, list) else ():
            match call:
                case {"tool": str(name), "arguments": dict(given)}:
                    yield from _picked(given, marked.get(shown_name(name), ()))


def _picked(given: dict[str, Any] | None, names: Iterable[str]) -> list[Any]:
    return [given[name] for name in names if given and name in given]


def _spellings(value: Any) -> Iterator[str]:
    """Each leaf, as it is and as an error message would quote it."""
    if isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _spellings(item)
    elif value is not None and not isinstance(value, bool) and (text := str(value).strip()):
        yield from (text, repr(text)[1:-1])
