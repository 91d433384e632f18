"""Pure rules and records. Nothing here reads a clock, a database or a network."""
