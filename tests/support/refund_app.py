"""`Refunds` as an app for the CLI. DIE names the moment at which the process kills itself."""

import os

from tests.support.refunds import Refunds, die

refunds = Refunds(os.environ["HANDRAIL_DB"], os.environ["FOLDER"])
if moment := os.environ.get("DIE"):
    setattr(refunds, moment, die)
app = refunds.app
