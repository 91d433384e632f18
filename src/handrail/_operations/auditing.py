"""Reading, exporting and verifying the audit."""

from handrail._operations.desk import Desk


class Auditing(Desk):
    pass
