"""Reads and writes scenario files, and reads JSON Lines."""

import codecs
import json
import os
import re
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from handrail._core.errors import Invalid, NotFound, Refused
from handrail._core.values import parse_json
from handrail._releases.scenarios import Scenario, plain, scenario_of

Location = str | os.PathLike[str]
MAX_FILE_BYTES = 64 * 2**20
MAX_SCENARIOS = 20_000


def load(locations: Location | Sequence[Location]) -> dict[Path, Scenario]:
    """From files, and from every `.json` file under folders. A scenario with no name has its file's."""
    given = [locations] if isinstance(locations, str | os.PathLike) else locations
    files = list(dict.fromkeys(file for location in given for file in _files(Path(location))))
    _check_count(len(files))
    found = {file: read(file) for file in files}
    first: dict[str, Path] = {}
    for file, scenario in found.items():
        if (other := first.setdefault(scenario.name, file)) != file:
            raise Invalid(f'{other} and {file} are both named {scenario.name}. Give one another "name".')
    return found


def read(file: Path) -> Scenario:
    if file.suffix.lower() in (".jsonl", ".ndjson"):
        raise Invalid(f"{file} is JSON Lines. Turn it into scenarios with `handrail eval import`.")
    value = parse_json(_text(file), str(file))
    return scenario_of({"name": file.stem} | value if isinstance(value, dict) else value, str(file))


def write(scenario: Scenario, file: Path) -> None:
    draft = file.with_name(f".{file.name}.tmp")
    try:
        file.parent.mkdir(parents=True, exist_ok=True)
        draft.write_text(json.dumps(plain(scenario), indent=2, ensure_ascii=False) + "\n", encoding="utf-8")
        draft.replace(file)
    except OSError as error:
        raise Invalid(f"{file} cannot be written: {error.strerror}. Choose another folder.") from None


def write_new(scenarios: Sequence[Scenario], folder: Location) -> list[Path]:
    """All or none: no file is replaced, as it may hold someone's edits."""
    files: dict[str, Path] = {}
    for scenario in scenarios:
        stem = re.sub(r"[^\w-]+", "-", scenario.name).strip("-").encode()[:200].decode(errors="ignore")
        file = Path(folder, f"{stem or 'scenario'}.json")
        if file.name.casefold() in files or file.exists():
            raise Refused(f"{file} is taken, so nothing was written. Choose another name or folder, or remove it.")
        files[file.name.casefold()] = file
    for scenario, file in zip(scenarios, files.values(), strict=True):
        write(scenario, file)
    return list(files.values())


def imported(
    file: Path,
    *,
    flow: str | None,
    inputs: Mapping[str, str],
    result: str | None,
    tags: Sequence[str],
    rename: Mapping[str, str],
) -> Iterator[tuple[str, Scenario]]:
    """Each line's place and scenario. With no `inputs`, each line is a whole scenario."""
    lines = [(number, line) for number, line in enumerate(re.split(r"\r\n?|\n", _text(file)), 1) if line.strip()]
    _check_count(len(lines))
    if not lines:
        raise Invalid(f"{file} is empty. It needs one JSON object on each line.")
    for position, (number, line) in enumerate(lines, 1):
        place = f"Line {number} of {file}"
        row = parse_json(line, place)
        if not isinstance(row, dict):
            raise Invalid(f"{place} must be a JSON object. JSON Lines has one on each line, and no brackets around.")
        if inputs:
            row = _mapped(row, place, inputs, result, tags, rename)
        yield place, scenario_of({"name": f"{file.stem}-{position:05}"} | ({"flow": flow} if flow else {}) | row, place)


def _mapped(
    row: dict[str, Any],
    place: str,
    inputs: Mapping[str, str],
    result: str | None,
    tags: Sequence[str],
    rename: Mapping[str, str],
) -> dict[str, Any]:
    def field(name: str) -> Any:
        if name not in row:
            raise Invalid(f"{place} has no field {name!r}. It has: {', '.join(row)[:300] or 'none'}.")
        return row[name]

    mapped: dict[str, Any] = {"inputs": {parameter: field(name) for parameter, name in inputs.items()}}
    if found := [str(field(name)).strip() for name in tags if field(name) not in (None, "")]:
        mapped["tags"] = found
    if result is not None:
        value = field(result)
        mapped["expect"] = {"result": rename.get(value.strip(), value.strip()) if isinstance(value, str) else value}
    return mapped


def _files(location: Path) -> list[Path]:
    if not location.exists():
        raise NotFound(f"There is no {location}. `handrail eval save` and `handrail eval import` write scenarios.")
    if not location.is_dir():
        return [location]
    inside = (file for file in sorted(location.rglob("*")) if file.suffix.lower() == ".json" and file.is_file())
    return [file for file in inside if not any(part.startswith(".") for part in file.relative_to(location).parts)]


def _text(file: Path) -> str:
    try:
        with file.open("rb") as opened:
            raw = opened.read(MAX_FILE_BYTES + 1)
        if len(raw) > MAX_FILE_BYTES:
            raise Invalid(f"{file} is past the limit of {MAX_FILE_BYTES // 2**20} MiB. Split it.")
        return raw.decode("utf-16" if raw.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)) else "utf-8-sig")
    except OSError as error:
        raise Invalid(f"{file} cannot be read: {error.strerror}.") from None
    except UnicodeError:
        raise Invalid(f"{file} is not UTF-8 text. Save it as UTF-8.") from None


def _check_count(count: int) -> None:
    if count > MAX_SCENARIOS:
        raise Invalid(f"That is {count:,} scenarios, and the limit is {MAX_SCENARIOS:,}. Split them into sets.")
