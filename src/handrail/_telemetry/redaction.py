"""The last check on text that leaves in a span or a log. Payloads never get this far; names and addresses do."""

import os
import re
from functools import cache

MASK = "[redacted]"
SHORTEST_SECRET = 8  # a shorter value, such as "true", would mask ordinary words
_SECRET_NAME = re.compile(r"(^|_)(API_?KEY|KEY|TOKEN|SECRET|PASSWORD|PGPASSWORD|CREDENTIALS?)(_|$)", re.IGNORECASE)
_CREDENTIALS = re.compile(
    r"(?<=://)[^/\s]+(?=@)"  # in a URL
    r"|(?<=\bbearer )\S+"
    r"|(?:(?<=password=)|(?<=token=)|(?<=secret=)|(?<=key=))[^&\s]+",
    re.IGNORECASE,
)


def redact(text: str) -> str:
    for secret in environment_secrets():
        text = text.replace(secret, MASK)
    return _CREDENTIALS.sub(MASK, text)


@cache
def environment_secrets() -> list[str]:
    """The longest first, as one may hold another."""
    values = {value for name, value in os.environ.items() if _SECRET_NAME.search(name)}
    return sorted((value for value in values if len(value) >= SHORTEST_SECRET), key=len, reverse=True)
