"""Options that many verbs share."""

from typing import Annotated

import typer

AppOption = Annotated[
    str | None, typer.Option("--app", envvar="HANDRAIL_APP", help="flows.py, flows.py:app or package.module:app.")
]
DbOption = Annotated[str | None, typer.Option("--db", help="A path or a postgresql:// URL. Default: HANDRAIL_DB.")]
JsonOption = Annotated[bool, typer.Option("--json", help="Print JSON.")]
TenantOption = Annotated[str | None, typer.Option("--tenant", help="Act within this tenant.")]
AsOption = Annotated[str | None, typer.Option("--as", help="Who you are. Default: your login name.")]
