"""The shop as a worker process loads it. With SHOP_CLOCK, it has a schedule and follows the offset in that file."""

import asyncio
import os
from contextlib import asynccontextmanager
from pathlib import Path

from tests.fleet.shop import Shop

CLOCK = os.environ.get("SHOP_CLOCK")


async def follow_clock():
    skipped = 0.0
    while True:
        if app._opened is not None:
            offset = float(Path(CLOCK).read_text())
            app._runtime.db.skip_time(offset - skipped)
            skipped = offset
        await asyncio.sleep(0.02)


@asynccontextmanager
async def lifespan():
    following = asyncio.create_task(follow_clock())
    yield
    following.cancel()


app = Shop(None, os.environ["SHOP_FOLDER"], scheduled=bool(CLOCK), lifespan=lifespan if CLOCK else None).app
