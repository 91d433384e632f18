"""Finds the user's app, and opens it for one verb."""

import asyncio
import getpass
import importlib
import sys
from collections.abc import Awaitable, Callable
from dataclasses import replace
from pathlib import Path
from typing import TypeVar

from handrail._app.app import App
from handrail._core.errors import HandrailError, Invalid
from handrail._operations.operator import Operator

R = TypeVar("R")


def load_app(spec: str | None, db: str | None, *, required: bool = True) -> App:
    """Verbs that need no definitions work on the database alone."""
    if spec is None and required:
        raise Invalid("Name your app with --app or HANDRAIL_APP, as in --app flows.py. `handrail init` writes one.")
    app = App("handrail") if spec is None else _import_app(spec)
    if db is not None:
        app._config = replace(app._config, db=db)
    return app


def within(app: App, action: Callable[[], Awaitable[R]]) -> R:
    async def opened() -> R:
        async with app:
            return await action()

    return asyncio.run(opened())


def operate(
    spec: str | None,
    db: str | None,
    user: str | None,
    tenant: str | None,
    action: Callable[[Operator], Awaitable[R]],
    *,
    required: bool = False,
) -> R:
    app = load_app(spec, db, required=required)
    return within(app, lambda: action(app.operator(who(user), tenant=tenant)))


def who(user: str | None) -> str | None:
    try:
        return getpass.getuser() if user is None else user
    except (KeyError, OSError):  # a container's user may have no name
        return None


def _import_app(spec: str) -> App:
    source, _, attribute = (
        spec.rpartition(":") if spec.rpartition(":")[2].isidentifier() and ":" in spec else (spec, "", "")
    )
    file = Path(source)
    if file.suffix == ".py" and not file.is_file():
        raise Invalid(f"There is no file {source}. Check --app or HANDRAIL_APP.")
    sys.path.insert(0, str(file.parent.absolute() if file.suffix == ".py" else Path.cwd()))
    try:
        module = importlib.import_module(file.stem if file.suffix == ".py" else source)
    except HandrailError:
        raise
    except Exception as error:
        raise Invalid(
            f"{source} cannot be loaded: {type(error).__name__}: {error}. Run it with Python to see where."
        ) from error
    found = {id(v): v for name, v in vars(module).items() if isinstance(v, App) and attribute in ("", name)}
    if len(found) != 1:
        raise Invalid(f"{spec} must name exactly one App, and names {len(found)}. Write it as {source}:NAME.")
    return found.popitem()[1]
