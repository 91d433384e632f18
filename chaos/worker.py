"""The app as `handrail worker --app chaos.worker` finds it."""

import os
from pathlib import Path

from chaos.refunds import build

app = build(
    os.environ["HANDRAIL_DB"],
    Path(os.environ["CHAOS_FOLDER"]),
    honour_keys=os.environ["CHAOS_KEYS"] == "honoured",
    seed=int(os.environ["CHAOS_SEED"]),
)
