"""The chore that chains new rows of the audit."""

from handrail._runtime.runtime import Runtime
from handrail._store import sealing

BATCHES_A_TURN = 20  # each in a transaction of its own, so that runs commit in between


async def seal_audit(runtime: Runtime) -> bool:
    if not await runtime.db.read(sealing.is_behind):
        return False
    for _ in range(BATCHES_A_TURN):
        if await runtime.db.write_alone(sealing.seal) < sealing.BATCH:
            break
    return True
