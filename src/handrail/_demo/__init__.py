"""The bundled example: a nightly bank reconciliation, and the refund that it finds."""
