"""Where the example's outside world lives: in a folder beside Handrail's database."""

import hashlib
from dataclasses import dataclass
from pathlib import Path

from handrail._demo.sandbox import Pager, Provider


@dataclass(frozen=True)
class World:
    folder: Path

    @classmethod
    def beside(cls, db: str) -> "World":
        """A PostgreSQL database has no folder, so its world is in the working directory."""
        file = sqlite_file(db) or Path(f"postgresql-{_name(db)}.db").absolute()
        return cls(file.with_name(f"{file.name}-demo"))

    @property
    def provider(self) -> Provider:
        """The worst kind: it loses every reply after paying, and would pay again for a repeated key."""
        return Provider(self.folder / "provider.db", honour_keys=False, drop_replies=True)

    @property
    def pager(self) -> Pager:
        return Pager(self.folder / "pager.db")

    def forget(self) -> None:
        self.provider.path.unlink(missing_ok=True)
        self.pager.path.unlink(missing_ok=True)


def sqlite_file(db: str) -> Path | None:
    """The file that a `--db` value names, or None for a server."""
    path = db.removeprefix("sqlite:///")
    return None if "://" in path else Path(path).expanduser().absolute()


def _name(url: str) -> str:
    """The same whoever connects, and with whatever password."""
    return hashlib.sha256(url.partition("://")[2].rpartition("@")[2].encode()).hexdigest()[:8]
