"""The filter of the evidence pages, which every link between them keeps."""

from dataclasses import asdict, dataclass
from typing import Annotated

from fastapi import Depends

from raghelm_action.contracts.types import Mode
from raghelm_action.observability.runs import RunFilter, StoredRun
from raghelm_action.server.pages import EMPTY_AS_NONE, build_url


@dataclass(frozen=True)
class PageFilter:
    """The fields are the query parameters."""

    suite: Annotated[str | None, EMPTY_AS_NONE] = None
    config: Annotated[str | None, EMPTY_AS_NONE] = None
    mode: Annotated[Mode | None, EMPTY_AS_NONE] = None
    release_candidate: Annotated[str | None, EMPTY_AS_NONE] = None

    @property
    def query(self) -> dict[str, str | None]:
        return asdict(self)

    def to_run_filter(self, target_name: str) -> RunFilter:
        return RunFilter(
            target_name=target_name,
            suite=self.suite,
            config_path=self.config,
            modes=[self.mode] if self.mode else [],
            release_candidate=self.release_candidate,
        )


Filter = Annotated[PageFilter, Depends()]


@dataclass(frozen=True)
class RunCaseLinks:
    """Implements `CaseLinks` for the cases of `run`."""

    run: StoredRun
    page_filter: PageFilter

    def build_case_url(self, case_id: str) -> str:
        """Return the URL of the case's page in the suite of `run`, since ids repeat across suites."""
        query = self.page_filter.query | {"suite": self.run.suite, "config": self.run.config_path or None}
        return build_url("/case", name=self.run.scorecard.target_name, id=case_id, **query)

    def build_list_url(self, list_name: str, against: str | None = None) -> str | None:
        if not self.run.verified:
            return None
        return build_url(
            "/cases", id=self.run.run_id, list=list_name, against=against, **self.page_filter.query
        )
