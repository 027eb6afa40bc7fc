"""Provides the store to requests. The store may be created or replaced after the server has started."""

from contextlib import suppress
from threading import Lock
from typing import Annotated

from fastapi import Depends, HTTPException, Request

from raghelm_action.observability.store import EvidenceStore
from raghelm_action.storage.location import Location
from raghelm_action.workflows.store import open_existing_store, open_store


class StoreProvider:
    def __init__(self, location: Location) -> None:
        self._location = location
        self._lock = Lock()
        self._inode = self._read_inode()
        self._store = open_existing_store(location)

    def get_store(self, *, create: bool = False) -> EvidenceStore | None:
        with self._lock:
            # An open connection would keep reading a file that a restore or a sync has replaced.
            if (inode := self._read_inode()) != self._inode:
                self._inode, self._store = inode, None
            if self._store is None:
                self._store = (open_store if create else open_existing_store)(self._location)
            return self._store

    def _read_inode(self) -> int | None:
        with suppress(OSError):
            return self._location.path.stat().st_ino if self._location.path else None
        return None


def _get_optional_store(request: Request) -> EvidenceStore | None:
    provider: StoreProvider = request.app.state.store
    return provider.get_store()


def _get_existing_store(request: Request) -> EvidenceStore:
    if store := _get_optional_store(request):
        return store
    raise HTTPException(404, "There is no store. Set RAGHELM_OBSERVABILITY_DB, or run `raghelm store add`.")


def get_or_create_store(request: Request) -> EvidenceStore:
    store: EvidenceStore = request.app.state.store.get_store(create=True)
    return store


OptionalStore = Annotated[EvidenceStore | None, Depends(_get_optional_store)]
ExistingStore = Annotated[EvidenceStore, Depends(_get_existing_store)]
