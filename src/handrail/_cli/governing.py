"""Switches, users, and the database's format."""

from contextlib import suppress
from typing import Annotated

import typer

from handrail._cli import drawing, output
from handrail._cli.hints import Hints
from handrail._cli.loading import database_of, listing, load_app, steer, within
from handrail._cli.options import AppOption, AsOption, DbOption, JsonOption, ReasonOption, TenantOption
from handrail._core.errors import Invalid
from handrail._core.records import UserInfo
from handrail._store.upgrade import FORMATS

verbs = typer.Typer()

TARGETS = "commands, runs, tool:X, model:X, flow:X, server:X, partner:X or tenant:X."


@verbs.command()
def switch(
    action: Annotated[str, typer.Argument(metavar="[list|off|on]", show_default=False)] = "list",
    target: Annotated[str | None, typer.Argument(metavar="[TARGET]", help=TARGETS)] = None,
    reason: ReasonOption = "",
    drain: Annotated[bool, typer.Option("--drain", help="With `off runs`: let those that began finish.")] = False,
    tenant: TenantOption = None,
    user: AsOption = None,
    spec: AppOption = None,
    db: DbOption = None,
    as_json: JsonOption = False,
) -> None:
    """Hold a target's work on every worker, release it, or list what is off."""
    if action == "list" and target is None and not drain:
        _list_switches(spec, db, tenant, as_json)
        return
    if action not in ("off", "on") or target is None or (drain and action == "on"):
        raise Invalid(f"Write `switch`, `switch off TARGET [--drain]` or `switch on TARGET`. A target is {TARGETS}")
    scope = ["--tenant", tenant] if tenant else []
    if action == "off":
        turned = steer(spec, db, user, tenant, lambda operator: operator.switch_off(target, reason=reason, drain=drain))
        _warn_if_unknown(turned.target, spec, db)
        if as_json:
            output.as_json(turned)
        else:
            output.say(output.line(f"{turned.message}. Its work is held, not dropped."))
            Hints(spec, db).suggest("To release it", "switch", "on", target, *scope)
        return
    was_off = steer(spec, db, user, tenant, lambda operator: operator.switch_on(target, reason=reason))
    if as_json:
        output.as_json({"target": target, "tenant": tenant, "changed": was_off})
    else:
        output.say(output.line(f"Switched on {target}." if was_off else f"{target} was on already."))


@verbs.command()
def users(
    action: Annotated[str, typer.Argument(metavar="[list|add|remove]", show_default=False)] = "list",
    name: Annotated[str | None, typer.Argument(metavar="[NAME]")] = None,
    roles: Annotated[
        list[str] | None, typer.Option("--role", metavar="ROLE", help="A role to add or remove. Repeatable.")
    ] = None,
    notify: Annotated[
        list[str] | None, typer.Option("--notify", metavar="URL", help="Where their notices go. Repeatable.")
    ] = None,
    tenant: TenantOption = None,
    user: AsOption = None,
    spec: AppOption = None,
    db: DbOption = None,
    as_json: JsonOption = False,
) -> None:
    """List users, add one or give them roles, or remove one or some of their roles."""
    named = [role.strip() for each in roles or () for role in each.split(",")]
    if action == "list" and not (name or roles or notify):
        _list_users(listing(spec, db, tenant, lambda operator: operator.users()), as_json)
    elif action == "add" and name is not None:
        added = steer(
            spec, db, user, tenant, lambda op: op.add_user(name, roles=named, notify=notify or ()), existing=False
        )
        if as_json:
            output.as_json(added)
        else:
            output.say(
                output.line(f"{added.name}, of the tenant {added.tenant}: {', '.join(added.roles) or 'no role'}")
            )
    elif action == "remove" and name is not None and not notify:
        steer(spec, db, user, tenant, lambda operator: operator.remove_user(name, roles=named or None))
        if as_json:
            output.as_json({"name": name, "removed": not named, "roles_removed": named})
        else:
            output.say(output.line(f"Took {', '.join(named)} from {name}." if named else f"Removed {name}."))
    else:
        raise Invalid("Write `users`, `users add NAME [--role R] [--notify URL]` or `users remove NAME [--role R]`.")


@verbs.command()
def migrate(spec: AppOption = None, db: DbOption = None, as_json: JsonOption = False) -> None:
    """Create the database, or bring it up to this version's format."""
    app = load_app(None, database_of(spec, db), required=False)

    async def opened() -> str:
        return app._runtime.db.dialect.shown

    shown = within(app, opened)
    if as_json:
        output.as_json({"database": shown, "format": FORMATS[-1]})
    else:
        output.say(f"The database {shown} is up to date, at format {FORMATS[-1]}.")


def _warn_if_unknown(target: str, spec: str | None, db: str | None) -> None:
    """A mistyped name would hold nothing. It is no error, as another app or a later deploy may have that name."""
    kind, _, name = target.partition(":")
    if not spec or kind not in ("tool", "flow"):
        return
    with suppress(Invalid):  # the switch is off, even if the app cannot be imported
        registry = load_app(spec, db, required=False)._registry
        if name not in (known := registry.tools if kind == "tool" else registry.current):
            output.complain(f"Check the name: this app has no {kind} {name}. It has: {', '.join(sorted(known))}.")


def _list_switches(spec: str | None, db: str | None, tenant: str | None, as_json: bool) -> None:
    off = listing(spec, db, tenant, lambda operator: operator.switches())
    if as_json:
        output.as_json(off)
    elif off:
        rows = [
            (s.target + " (draining)" * s.drain, s.tenant or "all", s.user, drawing.when(s.since), s.reason)
            for s in off
        ]
        output.table(("off", "tenant", "by", "since", "reason"), rows)
    else:
        output.say("Every switch is on.")


def _list_users(found: list[UserInfo], as_json: bool) -> None:
    if as_json:
        output.as_json(found)
    elif found:
        rows = [(each.name, each.tenant, ", ".join(each.roles), "yes" if each.notified else "no") for each in found]
        output.table(("user", "tenant", "roles", "notified"), rows)
    else:
        output.say("There are no users. Add one with `handrail users add NAME --role ROLE`.")
