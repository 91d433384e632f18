"""Flows that start by themselves."""

from fastapi import APIRouter
from starlette.responses import Response

from handrail._web.console.visit import Here

router = APIRouter()


@router.get("/schedules")
async def schedules(visit: Here) -> Response:
    off = {switch.target for switch in await visit.me.switches()}
    return visit.page("schedules", schedules=await visit.me.schedules(), off=off)
