"""The app under test, and a provider as awkward as its declarations allow."""

from dataclasses import dataclass
from datetime import timedelta

from handrail import App, Approval, Budget, Call, Declined, Rejected, Run
from handrail.testing import ScriptedModel

THRESHOLD = 100
EXPIRY = 3600.0
WINDOW = 300.0
MODEL_CALLS = 3
# Time-outs run on the real clock, so they are longer than any test.
TIMEOUT = timedelta(seconds=600)
BUDGET = Budget(model_calls=MODEL_CALLS, step_timeout=TIMEOUT, working_time=timedelta(days=1000))


@dataclass(frozen=True)
class Effect:
    command: str
    tenant: str
    subject: str
    amount: int
    key: str
    visible_at: float
    receipt: str


class Bank:
    """`refund` ignores keys and has a lookup, `wire` ignores keys and has none, and `page` honours keys."""

    def __init__(self, clock, rng, on_request):
        self.effects = []
        self.app = app = App("bank", model=ScriptedModel(lambda prompt: "A note."), budget=BUDGET)
        approval = Approval(role="finance", when=lambda amount: amount > THRESHOLD, expires=timedelta(seconds=EXPIRY))

        def act(command, call, subject, amount):
            command_id = on_request(command, call, amount)
            if rng.random() < (0.1 if call.attempt == 1 else 0.4):
                raise Declined("the provider is busy")
            if command == "page" and (earlier := self.find(call.key)):
                return earlier.receipt
            receipt, visible_at = f"{command_id}/{len(self.effects)}", clock.now + rng.choice([0, WINDOW])
            self.effects.append(Effect(command, call.tenant, subject, amount, call.key, visible_at, receipt))
            return receipt

        @app.read
        async def balance(payment: str) -> int:
            return rng.randrange(10**9)

        @app.command(once=["payment"], approval=approval)
        async def refund(call: Call, payment: str, amount: int) -> str:
            return act("refund", call, payment, amount)

        @refund.precondition
        async def still_owed() -> bool:
            return rng.random() < 0.95

        @refund.reconcile(settles_within=timedelta(seconds=WINDOW))
        async def find_refund(call: Call) -> str | None:
            found = self.find(call.key)
            return found.receipt if found and found.visible_at <= clock.now else None

        @app.command(approval=approval)
        async def wire(call: Call, order: str, amount: int) -> str:
            return act("wire", call, order, amount)

        @app.command(idempotent=True, approval=approval)
        async def page(call: Call, order: str, amount: int) -> str:
            return act("page", call, order, amount)

        @app.flow
        async def single(run: Run, order: str, payment: str, amount: int) -> list[str]:
            run.keep(balance=await balance(payment))
            await run.ask("note", "Write a note.")
            return [await refund(payment, amount)]

        @app.flow
        async def parallel(run: Run, order: str, payment: str, amount: int) -> list[str]:
            return list(await run.gather(refund(payment, amount), wire(order, amount), page(order, amount)))

        @app.flow(budget=Budget(deadline=timedelta(seconds=2 * EXPIRY)))
        async def patient(run: Run, order: str, payment: str, amount: int) -> list[str]:
            paged = await page(order, amount)
            await run.sleep(timedelta(seconds=100))
            try:
                return [paged, await wire(order, amount)]
            except Rejected:
                return [paged]

        @app.flow
        async def family(run: Run, order: str, payment: str, amount: int) -> list[str]:
            await run.ask("plan", "Make a plan.")
            receipts = await run.delegate(single(order, payment, amount))
            await run.ask("summary", "Sum it up.")
            return receipts

        self.flows = [single, parallel, patient, family]

    def find(self, key):
        return next((effect for effect in self.effects if effect.key == key), None)
