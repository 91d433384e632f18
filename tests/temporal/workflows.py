"""A user's workflow, which runs in Temporal's sandbox."""

import asyncio

from temporalio import workflow
from temporalio.exceptions import ActivityError, is_cancelled_exception

with workflow.unsafe.imports_passed_through():
    from handrail.temporal import cancel_run, start_run, wait_for_run


@workflow.defn
class Order:
    @workflow.run
    async def run(self, flow: str, inputs: dict) -> list[str]:
        run_id = await start_run("shop", flow, inputs, user="lee")
        try:
            return [run_id, await wait_for_run("shop", run_id)]
        except (asyncio.CancelledError, ActivityError) as error:
            if not is_cancelled_exception(error):
                raise
            return [run_id, await cancel_run("shop", run_id)]
