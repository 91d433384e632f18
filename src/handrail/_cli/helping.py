"""How `--help` reads: verbs in groups, and options with a word for their value instead of a Python type."""

from collections import defaultdict
from functools import partial
from typing import Any

from typer.core import TyperArgument, TyperGroup, TyperOption

GROUPS = {
    "Begin": "demo init",
    "Run": "run start worker serve schedules",
    "Look": "status runs show stats audit",
    "Decide": "approvals approve reject answer",
    "Steer": "cancel resume retry reconcile switch",
    "Give access": "users tokens sign-in tenants mcp a2a",
    "Ship": "crashtest eval rollout check",
    "Keep the database": "migrate prune erase",
}
_GROUP_OF = {verb: group for group, verbs in GROUPS.items() for verb in verbs.split()}
_VALUES = {"int": "N", "float": "N", "Path": "PATH"}


class Verbs(TyperGroup):
    """Typer would need a class named on every command, so the root hands its layout down."""

    def __init__(self, **settings: Any) -> None:
        super().__init__(**settings)
        _lay_out(self, _GROUP_OF)


def _lay_out(command: Any, groups: dict[str, str]) -> None:
    command.format_help = partial(_write, command, groups)
    command.collect_usage_pieces = lambda _: _usage(command)
    for each in _verbs(command).values():
        _lay_out(each, {})


def _verbs(command: Any) -> dict[str, Any]:
    return {name: verb for name, verb in getattr(command, "commands", {}).items() if not verb.hidden}


def _usage(command: Any) -> list[str]:
    named = [(_name(each), each.required) for each in command.params if isinstance(each, TyperArgument)]
    verb = ["[VERB]" if command.invoke_without_command else "VERB"] if _verbs(command) else []
    return [*verb, *(name if required else f"[{name}]" for name, required in named), "[OPTIONS]"]


def _write(command: Any, groups: dict[str, str], context: Any, page: Any) -> None:
    command.format_usage(context, page)
    command.format_help_text(context, page)
    sections: dict[str, list[tuple[str, str]]] = defaultdict(list)
    verbs = _verbs(command)
    for name in filter(verbs.__contains__, groups | dict.fromkeys(verbs)):
        first_sentence = " ".join((verbs[name].help or "").split()).partition(". ")[0]
        sections[groups.get(name, "Verbs")].append((name.ljust(9), first_sentence.rstrip(".") + "."))
    for each in command.params:
        if isinstance(each, TyperArgument) and each.help:
            sections["Arguments"].append((_name(each), each.help))
        elif isinstance(each, TyperOption) and not each.hidden:
            sections["Options"].append(_option(each))
    for title, rows in sections.items():
        with page.section(title):
            page.write_dl(rows)


def _name(argument: TyperArgument) -> str:
    return (argument.metavar or argument.name.upper()).strip("[]")


def _option(option: TyperOption) -> tuple[str, str]:
    flags = ", ".join([*option.opts, *option.secondary_opts])
    if option.is_flag:
        return flags, option.help or ""
    value = option.metavar or "|".join(map(str, option.type_descriptor.choices or ()))
    default = "" if option.default in (None, "", (), []) else f" Default: {option.default}."
    words = (option.help or "") + (" Required." if option.required else default)
    return f"{flags} {value or _VALUES.get(option.bare_type(), 'TEXT')}", words.strip()
