"""The location of a store: a SQLite file or a PostgreSQL database."""

import re
from dataclasses import dataclass, field
from pathlib import Path

from sqlalchemy import URL, make_url
from sqlalchemy.exc import ArgumentError

from raghelm_action.contracts.errors import InputError

# A mistyped connection string, which may contain a password, must not become a file name.
_CONNECTION_STRING_PATTERN = re.compile(r":[^\\]*@|\b(password|dbname)\s*=|^:memory:$")
_CONNECT_TIMEOUT_SECONDS = "10"


@dataclass(frozen=True)
class Location:
    url: URL = field(repr=False)
    # The display name for messages. It contains no credentials.
    name: str
    path: Path | None = None

    @classmethod
    def parse(cls, path_or_url: str | Path) -> Location:
        if isinstance(path_or_url, Path) or "://" not in path_or_url:
            return cls._from_path(path_or_url)
        try:
            url = make_url(path_or_url)
        except ArgumentError, ValueError:
            raise _build_invalid_location_error() from None
        if url.get_backend_name() == "sqlite" and url.database and not url.host:
            return cls._from_path(url.database)
        # With a second @, the rest of the password would be resolved, and reported, as the host.
        if url.get_backend_name() not in ("postgres", "postgresql") or path_or_url.count("@") > 1:
            raise _build_invalid_location_error()
        name = URL.create("postgresql", host=url.host, port=url.port, database=url.database)
        query = {"connect_timeout": _CONNECT_TIMEOUT_SECONDS, "client_encoding": "utf8", **url.query}
        return cls(url.set(drivername="postgresql+psycopg", query=query), str(name))

    @classmethod
    def _from_path(cls, raw_path: str | Path) -> Location:
        if isinstance(raw_path, str) and _CONNECTION_STRING_PATTERN.search(raw_path):
            raise _build_invalid_location_error()
        path = Path(raw_path).expanduser().absolute()
        return cls(URL.create("sqlite", database=str(path)), str(path), path)

    def mask_passwords(self, text: str) -> str:
        for password in filter(None, [self.url.password, *self.url.normalized_query.get("password", ())]):
            text = text.replace(password, "***")
        return text


def _build_invalid_location_error() -> InputError:
    return InputError(
        "the store's location is neither a file nor a PostgreSQL URL",
        "Write a path, or postgresql://USER:PASSWORD@HOST/DATABASE with any @ in the password as %40.",
    )
