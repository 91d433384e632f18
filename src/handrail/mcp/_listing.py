"""What a server says of its tools, and the file that keeps it."""

import codecs
import logging
import secrets
from pathlib import Path
from typing import Any

from pydantic import BaseModel, TypeAdapter, ValidationError

from handrail._core.digests import digest
from handrail._core.errors import Invalid
from handrail._core.values import explain

log = logging.getLogger("handrail")
KEY = "handrail/key"  # in a call's `_meta`: the same for every attempt at one command


class Listed(BaseModel):
    description: str
    input_schema: dict[str, Any]
    output_schema: dict[str, Any] | None
    read_only: bool
    idempotent: bool

    @property
    def fingerprint(self) -> str:
        return digest([self.input_schema, self.output_schema])


Listing = dict[str, Listed]
_LISTING = TypeAdapter(Listing)


def read_listing(file: Path) -> Listing | None:
    try:
        return _LISTING.validate_json(file.read_bytes().removeprefix(codecs.BOM_UTF8))
    except FileNotFoundError:
        return None
    except OSError as error:
        raise Invalid(f"{file} cannot be read: {error.strerror}. Name another file with schemas=.") from None
    except ValidationError as error:
        raise Invalid(f"{file} is not a list of tools: {explain(error)} Delete it to ask the server again.") from None


def write_listing(file: Path, listing: Listing) -> None:
    """Whole or not at all, since several processes may start together."""
    draft = file.with_name(f".{file.name}.{secrets.token_hex(4)}")
    try:
        draft.write_bytes(_LISTING.dump_json(listing, indent=2) + b"\n")
        draft.replace(file)
    except OSError as error:
        log.warning("%s cannot be written (%s), so the server is asked at every start.", file, error.strerror)
