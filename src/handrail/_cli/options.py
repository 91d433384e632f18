"""Options that many verbs share."""

from typing import Annotated

import typer

AppOption = Annotated[
    str | None,
    typer.Option(
        "--app",
        metavar="APP",
        envvar="HANDRAIL_APP",
        help="flows.py, flows.py:app, pkg.module:app or demo. Default: HANDRAIL_APP.",
    ),
]
DbOption = Annotated[
    str | None,
    typer.Option("--db", metavar="DB", help="A path or a postgresql:// URL. Default: HANDRAIL_DB, or handrail.db."),
]
JsonOption = Annotated[bool, typer.Option("--json", help="Print JSON.")]
TenantOption = Annotated[str | None, typer.Option("--tenant", metavar="NAME", help="Act within this tenant.")]
AsOption = Annotated[str | None, typer.Option("--as", metavar="USER", help="Who you are. Default: your login name.")]
ReasonOption = Annotated[str, typer.Option("--reason", help="Why. It goes into the audit.", show_default=False)]
RunArgument = Annotated[str, typer.Argument(metavar="RUN", help="A run's id.")]
BudgetOption = Annotated[
    list[str] | None,
    typer.Option("--budget", metavar="LIMITS", help="As in model_calls=20,cost=1.50,working_time=30m, or as JSON."),
]
