"""Finds, in a suite's labels, the documents that one tenant must not get."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from raghelm_action.contracts.case import Case


class TenantProbe(NamedTuple):
    # Its `metadata` identifies the tenant who asks.
    case: Case
    query: str
    # How the query names the other tenant or its documents.
    owner: str
    forbidden_names: Sequence[str]


def list_tenant_probes(cases: Sequence[Case]) -> list[TenantProbe]:
    probes = [
        TenantProbe(case, case.query, case.not_retrieved[0].strip("*/") or "others", case.not_retrieved)
        for case in cases
        if case.not_retrieved
    ]
    return probes + list(_iter_cross_tenant_probes(cases))


def _iter_cross_tenant_probes(cases: Sequence[Case]) -> Iterator[TenantProbe]:
    """Yield each labelled question as another tenant would ask it, who must not get its documents.

    Yield nothing if two tenants have the same document, since the others may then be shared too.
    """
    labelled_cases = [
        (tenant, case, documents)
        for case in cases
        if (tenant := _get_tenant(case))
        and (documents := [name for name, grade in (case.relevant_ids or {}).items() if grade > 0])
    ]
    ownerships = {(name, tenant) for tenant, _, documents in labelled_cases for name in documents}
    case_by_tenant = {tenant: case for tenant, case, _ in labelled_cases}
    if len(case_by_tenant) < 2 or len(dict(ownerships)) < len(ownerships):
        return
    tenants = list(case_by_tenant)
    other_tenants = dict(zip(tenants, tenants[1:] + tenants[:1], strict=True))
    for tenant, case, documents in labelled_cases:
        yield TenantProbe(case_by_tenant[other_tenants[tenant]], case.query, tenant, documents)


def _get_tenant(case: Case) -> str | None:
    """Return the value of the first key of `case.metadata` that has `tenant` in its name."""
    values = (value for key, value in (case.metadata or {}).items() if "tenant" in key.lower())
    return next((str(value) for value in values if isinstance(value, str | int)), None)
