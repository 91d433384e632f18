"""Format 1."""

import importlib
import pkgutil

from alembic import op

import handrail._store
from handrail._store.schema import control, metadata

revision = "1"
down_revision = None


def upgrade() -> None:
    for module in pkgutil.iter_modules(handrail._store.__path__):
        importlib.import_module(f"handrail._store.{module.name}")
    metadata.create_all(op.get_bind())
    op.bulk_insert(control, [{"id": 1, "token": "first"}])
