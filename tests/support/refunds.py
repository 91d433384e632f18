"""A refund app on the sandbox provider, for tests in this process and, through refund_app.py, in others."""

import asyncio
import os
import signal
from datetime import timedelta
from decimal import Decimal
from pathlib import Path

from handrail import App, Approval, Call, Run
from handrail._demo.sandbox import Provider

HOUR = 3600


class Refunds:
    """The provider ignores keys unless told otherwise, so that any second request shows as a second payment."""

    def __init__(self, db, folder, *, honour_keys=False, drop_replies=False, reconciler=True, **options):
        self.app = app = App("payments", db=db)
        self.provider = Provider(Path(folder) / "provider.db", honour_keys=honour_keys, drop_replies=drop_replies)
        self.threshold, self.version, self.reads = 100, 1, 0
        self.before_paying = self.after_paying = lambda call: asyncio.sleep(0)
        approval = Approval(role="finance", when=lambda amount: amount > self.threshold, expires=timedelta(hours=8))
        usual = {"once": ["payment"], "consequence": "Refund {amount} on {payment}", "approval": approval}

        @app.read
        async def order_version(payment: str) -> int:
            self.reads += 1
            return self.version

        @app.command(**usual | options)
        async def refund(call: Call, payment: str, amount: Decimal) -> str:
            await self.before_paying(call)
            receipt = self.provider.refund(payment, amount, call.key)
            await self.after_paying(call)
            return receipt.id

        @refund.precondition
        def unchanged(call: Call) -> str | None:
            return None if call.evidence["order"].version == str(self.version) else "the order has changed"

        if reconciler:

            @refund.reconcile(settles_within=timedelta(minutes=10))
            async def find(call: Call) -> str | None:
                receipt = self.provider.find(call.key)
                return receipt and receipt.id

        async def one(run, payment, amount):
            run.evidence("order", payment, version=await order_version(payment))
            return await refund(payment, amount)

        @app.flow
        async def job(run: Run, payment: str, amount: Decimal) -> str:
            return await one(run, payment, amount)

        @app.flow
        async def batch(run: Run, payments: list[str]) -> list[str]:
            return await run.map(lambda payment: one(run, payment, Decimal(250)), payments)

        self.job, self.batch, self.refund = job, batch, refund

    async def __aenter__(self):
        await self.app.__aenter__()
        self.dana, self.omar = self.app.operator("dana"), self.app.operator("omar")
        for name in ("dana", "omar", "lee"):
            await self.dana.add_user(name, roles=["finance"])
        return self

    async def __aexit__(self, *_):
        await self.app.__aexit__()

    async def request(self, amount=250, payment="p1"):
        return await self.app.run(self.job(payment, Decimal(amount)), user="lee")

    async def approved(self, amount=250):
        info = await self.request(amount)
        await self.dana.approve(info.unsettled[0].id)
        return info

    @property
    def paid(self):
        return [(receipt.payment_id, receipt.amount) for receipt in self.provider.payments()]


async def die(call):
    os.kill(os.getpid(), signal.SIGKILL)
