import pytest

from raghelm_action.observability import SQLiteObservabilityStore
from raghelm_action.workflows.store import record_bundle
from tests.support.run_factory import make_run


@pytest.fixture
def store(store_location):
    with SQLiteObservabilityStore(store_location) as evidence_store:
        yield evidence_store


@pytest.fixture
def add_run(store, tmp_path):
    """Return a function that creates a run and stores its bundle."""

    def create_and_store_run(*args, **run_options):
        bundle = make_run(tmp_path / "runs", *args, **run_options)
        record_bundle(store, bundle)
        return bundle

    return create_and_store_run
