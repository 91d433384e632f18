"""One revision for each format of the database."""
