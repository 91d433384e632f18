"""The routes for programs."""

from typing import Any

from fastapi import APIRouter, Depends
from fastapi.security import HTTPBearer

from handrail._web.api import commands, events, health, releases, reports, runs, switches
from handrail._web.problems import MEDIA_TYPE, Problem

_PROBLEM = {"description": "A problem", "content": {MEDIA_TYPE: {"schema": Problem.model_json_schema()}}}
_RESPONSES: dict[int | str, dict[str, Any]] = {"4XX": _PROBLEM, "503": _PROBLEM}
# The guard has checked the token by now. This only puts the scheme into OpenAPI.
_BEARER = [Depends(HTTPBearer(auto_error=False))]

router = APIRouter(responses=_RESPONSES)
router.include_router(health.router)
router.include_router(reports.metrics_router, dependencies=_BEARER)
for area in (runs, events, commands, switches, releases, reports):
    router.include_router(area.router, prefix="/v1", dependencies=_BEARER)
