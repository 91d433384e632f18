"""`audit` and `audit verify`."""

import csv
import json
import sys
import unicodedata
from collections.abc import AsyncIterator, Awaitable, Callable
from dataclasses import fields
from datetime import UTC, datetime
from functools import partial
from typing import Annotated, Any

import typer

from handrail._cli import output
from handrail._cli.loading import operate
from handrail._cli.options import AppOption, DbOption, JsonOption, TenantOption
from handrail._core.errors import Invalid
from handrail._operations.auditing import AuditEntry, ChainReport
from handrail._operations.desk import MAX_LISTED
from handrail._operations.operator import Operator

verbs = typer.Typer()
group = typer.Typer()
verbs.add_typer(group, name="audit")

SHOWN = 100
_FIELDS = [field.name for field in fields(AuditEntry)]
Search = Callable[..., Awaitable[list[AuditEntry]]]


@group.callback(invoke_without_command=True)
def audit(
    context: typer.Context,
    run: Annotated[str | None, typer.Option(help="Only this run.")] = None,
    command: Annotated[str | None, typer.Option(help="Only this command or approval, by id.")] = None,
    actor: Annotated[str | None, typer.Option(help="Only what this user did.")] = None,
    action: Annotated[str | None, typer.Option(help="Such as approval.rejected, or approval for all of them.")] = None,
    subject: Annotated[str | None, typer.Option(help="The name of a flow, a tool, a switch or a user.")] = None,
    since: Annotated[str | None, typer.Option(help="From this ISO date or time; UTC unless it says.")] = None,
    until: Annotated[str | None, typer.Option(help="Before this ISO date or time.")] = None,
    after: Annotated[int | None, typer.Option(min=0, help="Go on after the entry with this id.")] = None,
    limit: Annotated[int | None, typer.Option(min=1, help="The latest so many; with --after, the next.")] = None,
    as_csv: Annotated[bool, typer.Option("--csv", help="Print CSV.")] = False,
    as_json: JsonOption = False,
    tenant: TenantOption = None,
    app: AppOption = None,
    db: DbOption = None,
) -> None:
    """Who did what, the oldest first: the latest 100 entries, or all of them as JSON or CSV."""
    if context.invoked_subcommand is not None:
        if any(value not in (None, False) for name, value in context.params.items() if name != "app"):
            raise Invalid("Options follow the verb, as in: handrail audit verify --db PATH")
        return
    if as_csv and as_json:
        raise Invalid("Give --json or --csv, not both.")
    wanted: dict[str, Any] = {"run_id": run, "command_id": command, "actor": actor, "action": action}
    wanted |= {"subject": subject, "since": _moment(since, "--since"), "until": _moment(until, "--until")}

    async def report(operator: Operator) -> None:
        search = partial(operator.audit, **wanted)
        if as_csv or as_json:
            await (_print_csv if as_csv else _print_json)(_entries(search, after, limit))
        else:
            _print_lines([entry async for entry in _entries(search, after, limit or SHOWN)], cut=limit is None)

    operate(app, db, None, tenant, report)


@group.command()
def verify(
    head: Annotated[list[str] | None, typer.Option(help="A head printed earlier, which must still be there.")] = None,
    as_json: JsonOption = False,
    tenant: TenantOption = None,
    app: AppOption = None,
    db: DbOption = None,
) -> None:
    """Check that no sealed row was changed or removed. Exits 1 if one was."""
    reports = operate(app, db, None, tenant, lambda operator: operator.verify_audit(heads=head or ()))
    if as_json:
        output.as_json(reports)
    elif not reports:
        output.say("The audit is empty.")
    else:
        for report in reports:
            _print_report(report)
    if not all(report.ok for report in reports):
        raise typer.Exit(1)


def _print_report(report: ChainReport) -> None:
    if report.ok:
        output.say(f"{report.tenant}: intact. Sealed rows: {report.checked:,}.", "green")
    else:
        output.say(f"{report.tenant}: BROKEN. {report.message} Compare with a backup.", "red")
    if report.unsealed:
        output.say(f"  Not sealed yet, and so not checked: {report.unsealed:,}. Any worker seals them.")
    if report.head:
        output.say(f"  Keep this head elsewhere, and give it as --head next time: {report.head}")


def _moment(text: str | None, option: str) -> datetime | None:
    try:
        moment = None if text is None else datetime.fromisoformat(text)
    except ValueError:
        raise Invalid(f"{option} must be like 2026-03-01 or 2026-03-01T09:30+01:00, not {text!r:.60}.") from None
    return moment and moment.replace(tzinfo=moment.tzinfo or UTC)


async def _entries(search: Search, after: int | None, limit: int | None) -> AsyncIterator[AuditEntry]:
    """The oldest first, with one page in memory at a time."""
    if after is None and limit is not None:
        async for entry in _pages(partial(search, newest_first=True), None, limit):
            after = entry.id - 1
    async for entry in _pages(search, after, limit or sys.maxsize):
        yield entry


async def _pages(search: Search, after: int | None, left: int) -> AsyncIterator[AuditEntry]:
    while left and (page := await search(after=after, limit=min(left, MAX_LISTED))):
        for entry in page:
            yield entry
        after, left = page[-1].id, left - len(page)


def _values(entry: AuditEntry) -> dict[str, Any]:
    return {name: getattr(entry, name) for name in _FIELDS} | {"at": f"{entry.at:%Y-%m-%dT%H:%M:%S.%f}Z"}


async def _print_json(entries: AsyncIterator[AuditEntry]) -> None:
    before = "[\n"
    async for entry in entries:
        sys.stdout.write(before + json.dumps(_values(entry)))
        before = ",\n"
    print("\n]" if before == ",\n" else "[]")


async def _print_csv(entries: AsyncIterator[AuditEntry]) -> None:
    # Every cell is quoted, or a spreadsheet that splits at semicolons would find a formula after one.
    writer = csv.writer(sys.stdout, quoting=csv.QUOTE_ALL, lineterminator="\n")
    writer.writerow(_FIELDS)
    async for entry in entries:
        writer.writerow(map(_cell, _values(entry).values()))


def _cell(value: object) -> str:
    text = "" if value is None else value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
    if not text.isprintable():
        text = "".join(char if char.isprintable() else json.dumps(char)[1:-1] for char in text)
    is_formula = unicodedata.normalize("NFKC", text.lstrip()[:1]) in ("=", "+", "-", "@")
    return f"'{text}" if is_formula else text


def _print_lines(entries: list[AuditEntry], *, cut: bool) -> None:
    if not entries:
        output.say("No entry matches.")
        return
    several = len({entry.tenant for entry in entries}) > 1
    for entry in entries:
        who = f"{entry.actor or 'someone'} ({entry.identity})" + (f" in {entry.tenant}" if several else "")
        about = " ".join(filter(None, (entry.subject, entry.run_id, entry.command_id)))
        line = output.plain(f"{entry.id:>5}  {entry.at:%Y-%m-%d %H:%M:%S}Z  ", "dim")
        output.say(line + output.plain(f"{entry.action:<20}", "bold") + output.plain(f"  {who}  {about}"))
        if entry.details or entry.erased:
            facts = "  ".join(f"{k}={json.dumps(v, ensure_ascii=False)}" for k, v in entry.details.items())
            output.say(f"       {facts or '(details erased)'}", "dim")
    if cut and len(entries) == SHOWN:
        output.say(f"Only {SHOWN} entries are shown. For more, use --limit, --json or --csv.")
