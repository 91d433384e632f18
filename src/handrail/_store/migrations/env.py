"""Run by Alembic, inside the transaction that `upgrade.migrate` holds."""

from alembic import context

context.configure(**context.config.attributes)
context.run_migrations()
