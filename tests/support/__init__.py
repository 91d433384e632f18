"""Services and helpers that tests share."""
