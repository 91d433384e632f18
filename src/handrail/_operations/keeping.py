"""Retention: pruning runs and erasing payloads."""

from handrail._operations.desk import Desk


class Keeping(Desk):
    pass
