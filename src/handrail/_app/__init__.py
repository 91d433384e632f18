"""`App`: wiring only."""
