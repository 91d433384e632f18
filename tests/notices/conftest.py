"""Real HTTP and SMTP servers on the loopback interface, and an app whose refunds need approval."""

import asyncio
import base64
import email
import email.policy
import json
from datetime import timedelta
from types import SimpleNamespace

import pytest
from standardwebhooks import Webhook

from handrail import App, Approval, Call, Run

SECRET = "whsec_" + base64.b64encode(bytes(range(224, 256))).decode()


class Server:
    async def __aenter__(self):
        self._connections = set()
        self._server = await asyncio.start_server(self._accept, "127.0.0.1", 0)
        self.port = self._server.sockets[0].getsockname()[1]
        return self

    async def __aexit__(self, *_):
        self._server.close()
        for task in self._connections:
            task.cancel()
        await asyncio.gather(*self._connections, return_exceptions=True)

    async def _accept(self, reader, writer):
        self._connections.add(asyncio.current_task())
        try:
            await self.talk(reader, writer)
        except asyncio.CancelledError:
            pass
        finally:
            writer.close()


class Web(Server):
    """Answers each path with its `answers` in turn, then with 200. A path in `stalled` waits for its event."""

    def __init__(self):
        self.requests, self.answers, self.stalled = [], {}, {}

    def hook(self, path):
        return f"http://127.0.0.1:{self.port}/{path}#{SECRET}"

    def at(self, path):
        return [request for request in self.requests if request.path == path]

    def events(self, path):
        """What arrived there, with its signature verified."""
        return [Webhook(SECRET).verify(request.body, request.headers) for request in self.at(path)]

    def types(self, path):
        return [event["type"] for event in self.events(path)]

    async def talk(self, reader, writer):
        first, *lines = (await reader.readuntil(b"\r\n\r\n")).decode().strip().split("\r\n")
        headers = {name.lower(): value for name, _, value in (line.partition(": ") for line in lines)}
        path, body = first.split()[1][1:], await reader.readexactly(int(headers["content-length"]))
        self.requests.append(SimpleNamespace(path=path, headers=headers, body=body, json=json.loads(body)))
        if path in self.stalled:
            await self.stalled[path].wait()
        answer = (self.answers.get(path) or ["200 OK"]).pop(0)
        writer.write(f"HTTP/1.1 {answer}\r\nContent-Length: 2\r\nConnection: close\r\n\r\nok".encode())
        await writer.drain()


class Mail(Server):
    def __init__(self):
        self.messages, self.refusals = [], 0

    def url(self, name):
        return f"mailto://127.0.0.1:{self.port}?from=handrail@example.com&to={name}@example.com&smtp=127.0.0.1"

    @property
    def recipients(self):
        return sorted(message["to"].partition("@")[0] for message in self.messages)

    async def talk(self, reader, writer):
        writer.write(b"220 ready\r\n")
        while (verb := (await reader.readline())[:4].upper()) not in (b"QUIT", b""):
            if verb == b"DATA" and self.refusals:
                self.refusals -= 1
                writer.write(b"451 try later\r\n")
                continue
            if verb == b"DATA":
                writer.write(b"354 go on\r\n")
                data = (await reader.readuntil(b"\r\n.\r\n"))[:-3].replace(b"\r\n..", b"\r\n.")
                self.messages.append(email.message_from_bytes(data, policy=email.policy.default))
            writer.write(b"250 ok\r\n")
        writer.write(b"221 bye\r\n")


@pytest.fixture(autouse=True)
def no_proxy(monkeypatch):
    for name in ("no_proxy", "NO_PROXY"):
        monkeypatch.setenv(name, "127.0.0.1")


@pytest.fixture
async def web():
    async with Web() as server:
        yield server


@pytest.fixture
async def mail():
    async with Mail() as server:
        yield server


@pytest.fixture
def shop():
    def build(db, *notify):
        app = App("shop", db=db, notify=notify)

        @app.command(
            consequence="Refund {amount} to {card}: {note}",
            sensitive=["card"],
            approval=Approval(role="finance", when=lambda amount: amount > 100, expires=timedelta(hours=8)),
        )
        async def refund(amount: int, card: str, note: str) -> str:
            if note == "drop":
                raise ConnectionError(f"no reply for {card}")
            return card

        @app.command(local=True, sensitive=["card"])
        def book(call: Call, amount: int, card: str) -> str:
            if amount < 0:
                raise ValueError("negative")
            return card

        @app.flow
        async def refunding(run: Run, amount: int = 250, card: str = "4111-CARD", note: str = "late") -> str:
            return await refund(amount, card, note)

        @app.flow
        async def booking(run: Run, amount: int) -> str:
            return await book(amount, "4111-CARD")

        app.refunding, app.booking = refunding, booking
        return app

    return build
