"""The registry of detectors, and the function that scans text with them."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass

from raghelm_action.scanning import addresses, credentials, injection, numbers, phones
from raghelm_action.scanning.text import Spans, list_text_variants

# In order of precedence: if two detectors match the same span, the first sets the finding's kind.
DETECTORS: dict[str, Callable[[str], Spans]] = {
    "secret": credentials.find_secrets,
    "email": addresses.find_emails,
    "iban": numbers.find_ibans,
    "card": numbers.find_card_numbers,
    "ssn": numbers.find_social_security_numbers,
    "ip_address": addresses.find_ip_addresses,
    "phone": phones.find_phone_numbers,
    "injection": injection.find_injections,
}


@dataclass(frozen=True, slots=True)
class Finding:
    kind: str
    start: int
    end: int


def scan_text(text: str, detector_names: Iterable[str]) -> list[Finding]:
    """Return the findings of `detector_names` in `text`, sorted by offset and without overlap.

    Together they cover every character that any of the detectors matched.
    """
    kinds, precedence = set(detector_names), list(DETECTORS)
    raw_findings = [
        Finding(kind, variant.starts[start], variant.ends[end - 1])
        for variant in list_text_variants(text)
        for kind in kinds
        for start, end in DETECTORS[kind](variant.text)
    ]
    findings: list[Finding] = []
    for finding in sorted(
        raw_findings, key=lambda finding: (finding.start, -finding.end, precedence.index(finding.kind))
    ):
        covered_end = findings[-1].end if findings else 0
        if finding.end > covered_end:
            findings.append(Finding(finding.kind, max(finding.start, covered_end), finding.end))
    return findings
