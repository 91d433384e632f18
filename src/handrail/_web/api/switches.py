"""Kill switches, within the caller's tenant."""

from fastapi import APIRouter

from handrail._core.switches import Switch
from handrail._web.api.bodies import Turn, TurnOff
from handrail._web.requests import Caller, Json

router = APIRouter(tags=["switches"])


@router.get("/switches", response_model=list[Switch])
async def list_switches(caller: Caller) -> Json:
    """The switches that are off."""
    return Json(await caller.switches())


@router.post("/switches/off", response_model=Switch)
async def switch_off(caller: Caller, body: TurnOff) -> Json:
    return Json(await caller.switch_off(body.target, reason=body.reason, drain=body.drain))


@router.post("/switches/on", status_code=204)
async def switch_on(caller: Caller, body: Turn) -> None:
    await caller.switch_on(body.target, reason=body.reason)
