"""The flow in which an outside agent's call of one tool runs. Every worker that has the tool can continue it."""

from typing import Any

from handrail._core.flows import Flow
from handrail._core.tools import Tool
from handrail._core.values import dump, load

RELAY_PREFIX = "call:"


def relay(tool: Tool[..., Any]) -> Flow[..., Any]:
    async def call(run: object, arguments: dict[str, Any]) -> Any:
        result = await tool._entrance().call(tool, tool.parameters.parse(dump(arguments)), "model")
        return load(tool.returns.freeze(result, f"The result of {tool.name}")[0])

    return Flow(call, name=RELAY_PREFIX + tool.name, sensitive=["arguments"] if tool.sensitive else [])
