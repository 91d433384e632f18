"""The SDK's own client against an app that is served over MCP."""

import sys
from contextlib import asynccontextmanager
from decimal import Decimal

import httpx2
import pytest
from mcp import Client, StdioServerParameters
from mcp.client.streamable_http import streamable_http_client

from handrail import App, Deny, HandrailError, Run
from handrail.mcp import http_app
from tests.support.hosting import hosted, token_for, worker
from tests.support.services import ROOT


def define(db, sent):
    app = App("shop", db=db)

    @app.read
    async def balance(account: str) -> Decimal:
        """An account's balance."""
        return Decimal("12.50")

    @app.read(role="finance")
    async def salaries() -> int:
        return 1

    @app.command
    async def refund(order: str, amount: int = 5) -> str:
        sent.append(order)
        return f"refunded {amount}"

    @app.flow
    async def double(run: Run, account: str) -> Decimal:
        return 2 * await balance(account)

    @app.policy
    def cap(action):
        return Deny("too large") if action.arguments.get("amount", 0) > 1000 else None

    return app


@asynccontextmanager
async def served(db, sent, only=None):
    """The worker is an app of its own, which knows nothing of MCP."""
    app, other = define(db, []), define(db, sent)
    async with app, other, worker(other), hosted(lambda _: http_app(app, only=only)) as url:
        yield app, f"{url}/mcp"


@asynccontextmanager
async def connected(url, token, mode="auto"):
    http = httpx2.AsyncClient(headers={"Authorization": f"Bearer {token}"}, timeout=60)
    async with http, Client(streamable_http_client(url, http_client=http), mode=mode, cache=None) as client:
        yield client


async def test_a_command_returns_an_id_at_once_and_is_sent_once_after_approval(db):
    sent = []
    async with served(db, sent) as (app, url), connected(url, await token_for(app, "bot", "starter")) as client:
        waiting = (await client.call_tool("refund", {"order": "A", "idempotency_key": "k"})).structured_content
        again = (await client.call_tool("refund", {"order": "A"}, meta={"handrail/key": "k"})).structured_content
        assert (waiting["status"], again["id"], sent) == ("approval_required", waiting["id"], [])
        assert (await client.call_tool("refund", {"order": "B", "idempotency_key": "k"})).is_error

        (proposal,) = await app.operator().approvals()
        assert ([proposal.id], proposal.proposed_by, proposal.requester) == (waiting["approvals"], "model", "bot")
        await app.operator().add_user("dana", roles=["approver"])
        await app.operator("dana").approve(proposal.id)
        done = (await client.call_tool("handrail_status", {"id": waiting["id"]})).structured_content
    assert (done["status"], done["result"], sent) == ("completed", "refunded 5", ["A"])


@pytest.mark.slow
@pytest.mark.parametrize("mode", ["auto", "legacy"])
async def test_reads_and_flows_answer_and_what_is_wrong_or_denied_is_an_error(sqlite_db, mode):
    async with (
        served(sqlite_db, []) as (app, url),
        connected(url, await token_for(app, "bot", "starter"), mode) as client,
    ):
        names = [tool.name for tool in (await client.list_tools()).tools]
        assert names == ["balance", "refund", "double", "handrail_status", "handrail_cancel"]
        assert (await client.call_tool("balance", {"account": "A"})).structured_content["result"] == "12.50"
        assert (await client.call_tool("double", {"account": "A"})).structured_content["result"] == "25.00"
        for name, arguments, words in [
            ("refund", {"order": "A", "amount": 9999}, "too large"),
            ("refund", {"order": "A", "amount": "lots"}, "amount"),
            ("refund", {"order": "A", "idempotency_key": 7}, "idempotency key"),
            ("salaries", {}, "lacks the role finance"),
            ("call:refund", {}, "no tool"),
            ("handrail_status", {}, "takes the id"),
        ]:
            reply = await client.call_tool(name, arguments)
            assert reply.is_error and words in reply.content[0].text


@pytest.mark.slow
async def test_users_and_tenants_share_neither_runs_nor_keys(sqlite_db):
    call = {"order": "A", "idempotency_key": "k"}
    async with served(sqlite_db, []) as (app, url), connected(url, await token_for(app, "bot", "starter")) as owner:
        mine = {"id": (await owner.call_tool("refund", call)).structured_content["id"]}
        for user, tenant in [("bot", "other"), ("finn", None)]:
            async with connected(url, await token_for(app, user, "starter", "operator", tenant=tenant)) as client:
                assert (await client.call_tool("refund", call)).structured_content["id"] != mine["id"]
                for tool in ("handrail_status", "handrail_cancel"):
                    assert "You have no run" in (await client.call_tool(tool, mine)).content[0].text
        assert (await owner.call_tool("handrail_cancel", mine)).structured_content["status"] == "cancelled"


@pytest.mark.slow
async def test_a_call_needs_a_live_token_the_starter_role_and_a_served_name(sqlite_db):
    async with served(sqlite_db, [], only=["balance"]) as (app, url), httpx2.AsyncClient() as http:
        token = await token_for(app, "bot", "viewer")
        async with connected(url, token) as client:
            assert "needs the role starter" in (await client.call_tool("balance", {"account": "A"})).content[0].text
            await app.operator().add_user("bot", roles=["starter"])
            assert not (await client.call_tool("balance", {"account": "A"})).is_error
            assert "no tool" in (await client.call_tool("refund", {"order": "A"})).content[0].text
        await app.operator().remove_user("bot")
        for headers in ({}, {"Authorization": "Bearer wrong"}, {"Authorization": f"Bearer {token}"}):
            assert (await http.post(url, json={}, headers=headers)).status_code == 401
        with pytest.raises(HandrailError, match="has no 'balanse' to serve"):
            http_app(app, only=["balanse"])


@pytest.mark.slow
async def test_handrail_mcp_serves_over_stdio(sqlite_db):
    words = ["-m", "handrail", "mcp", "--app", str(ROOT / "examples/mcp_gateway.py"), "--db", sqlite_db]
    async with Client(StdioServerParameters(command=sys.executable, args=words)) as client:
        waiting = (await client.call_tool("refund", {"order": "A-1", "amount": "40"})).structured_content
    async with App("anything", db=sqlite_db) as app:
        (proposal,) = await app.operator().approvals()
    assert (proposal.run_id, proposal.requester) == (waiting["id"], "agent")
