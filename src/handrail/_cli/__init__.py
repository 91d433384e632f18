"""The `handrail` command. Each verb parses its options, calls one operation and renders the result."""

from handrail._cli.entry import main

__all__ = ["main"]
