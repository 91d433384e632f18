"""Read a bank statement or a ledger export, as CSV or MT940."""

from handrail._demo.statements.dates import DateOrder
from handrail._demo.statements.entry import Entry, StatementError
from handrail._demo.statements.files import MAX_BYTES, read_entries

__all__ = ["MAX_BYTES", "DateOrder", "Entry", "StatementError", "read_entries"]
