"""Options that many verbs share."""

from typing import Annotated

import typer

AppOption = Annotated[
    str | None, typer.Option("--app", envvar="HANDRAIL_APP", help="flows.py, flows.py:app, pkg.module:app or demo.")
]
DbOption = Annotated[str | None, typer.Option("--db", help="A path or a postgresql:// URL. Default: HANDRAIL_DB.")]
JsonOption = Annotated[bool, typer.Option("--json", help="Print JSON.")]
TenantOption = Annotated[str | None, typer.Option("--tenant", help="Act within this tenant.")]
AsOption = Annotated[str | None, typer.Option("--as", help="Who you are. Default: your login name.")]
ReasonOption = Annotated[str, typer.Option("--reason", help="Why. It goes into the audit.", show_default=False)]
RunArgument = Annotated[str, typer.Argument(metavar="RUN", help="A run's id.")]
BudgetOption = Annotated[
    list[str] | None,
    typer.Option("--budget", help="Limits, as in model_calls=20,cost=1.50,working_time=30m, or as JSON."),
]
