"""The span of an HTTP request."""

from collections.abc import Awaitable, Callable, MutableMapping
from typing import Any

from handrail._telemetry import provider
from handrail._telemetry.spans import Parent, Span, recorded, traceparent

Message = MutableMapping[str, Any]
Receive = Callable[[], Awaitable[Message]]
Send = Callable[[Message], Awaitable[None]]
_METHODS = ("GET", "HEAD", "POST", "PUT", "PATCH", "DELETE", "OPTIONS")


class TraceRequests:
    """ASGI middleware. It records the route's template, never the path or the query, which may hold a sign-in code."""

    def __init__(self, app: Callable[[Message, Receive, Send], Awaitable[None]]) -> None:
        self._app = app

    async def __call__(self, scope: Message, receive: Receive, send: Send) -> None:
        if scope["type"] != "http" or provider.current() is None:
            return await self._app(scope, receive, send)
        method = scope["method"] if scope["method"] in _METHODS else "_OTHER"
        span = Span(method, {"http.request.method": method, "url.scheme": scope.get("scheme")})
        if traceparent() is None:  # else the host application traces its requests, and has read the header
            span.kind = "SERVER"
            span.parent = Parent(dict(scope["headers"]).get(b"traceparent", b"").decode("latin-1"))

        async def sending(message: Message) -> None:
            if message["type"] == "http.response.start":
                status = span.attributes["http.response.status_code"] = message["status"]
                span.attributes["error.type"] = str(status) if status >= 500 else None
            await send(message)

        with recorded(span):
            try:
                return await self._app(scope, receive, sending)
            finally:
                if route := _template(scope):
                    span.name, span.attributes["http.route"] = f"{method} {route}", route


def _template(scope: Message) -> str | None:
    """The path of a route in an included router lacks the router's prefix, which FastAPI keeps beside it."""
    route = scope.get("fastapi", {}).get("effective_route_context") or scope.get("route")
    return getattr(route, "path_format", None)
