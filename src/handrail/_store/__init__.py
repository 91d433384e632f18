"""All of Handrail's SQL, and every committed transition.

Each public function here takes a `Transaction` first, and is run through `Database.write` or `Database.read`.
It may be run again after a deadlock or a neighbour's failure, so it changes nothing outside the database.
"""
