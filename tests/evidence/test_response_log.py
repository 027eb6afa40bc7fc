from contextlib import closing

import pytest

from raghelm_action.contracts.case import Case
from raghelm_action.contracts.response import Response
from raghelm_action.evidence.response_log import ResponseLog, has_logged_response, read_log_entries


@pytest.mark.slow
def test_log_truncated_at_any_byte_yields_only_its_complete_lines(tmp_path):
    path, case_ids = tmp_path / "log.jsonl", ["plain", 'id,"query":', "lone \ud800"]
    with closing(ResponseLog(path, str)) as log:
        for case_id in case_ids:
            case = Case(case_id, 'text,"query":')
            log.add(case, 1, Response(answer=case_id))
            log.add_notes(case, 1, {"f1": "note", "query": "note"})
    content = path.read_bytes()
    for length in range(len(content) + 1):
        path.write_bytes(content[:length])
        line_count = content[: length + 1].count(b"\n")
        entries = read_log_entries(path, lambda *_: True)
        answers = [entry.response.answer for entry in entries.values()]
        assert [case_id for case_id, _ in entries] == answers == case_ids[: (line_count + 1) // 2]
        assert sum(bool(entry.notes) for entry in entries.values()) == line_count // 2
        assert has_logged_response(path) == bool(line_count)
