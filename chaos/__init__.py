"""Pays refunds while workers and PostgreSQL are killed, and counts the result from the provider's own records."""
