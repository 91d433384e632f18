"""The measures, with charts."""

from datetime import timedelta
from typing import Annotated

from fastapi import APIRouter, Query
from starlette.responses import Response

from handrail._web.console import charts
from handrail._web.console.visit import Here

WINDOWS = {1: "Last 24 hours", 7: "Last 7 days", 30: "Last 30 days", 90: "Last 90 days"}

router = APIRouter()


@router.get("/dashboard")
async def dashboard(visit: Here, days: Annotated[int, Query(ge=1, le=366)] = 7, flow: str = "") -> Response:
    stats = await visit.me.stats(window=timedelta(days=days), flow=flow or None)
    return visit.page(
        "dashboard",
        stats=stats,
        days=days,
        windows=WINDOWS,
        flow=flow,
        flows=visit.me.flows(),
        outcomes=charts.outcomes(stats.days),
        costs=charts.costs(stats.days),
    )
