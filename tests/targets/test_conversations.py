import csv
import itertools
import json
import random
import sys
import threading
from collections import Counter, defaultdict

import pytest

from raghelm_action.evidence.response_log import read_log_entries
from raghelm_action.evidence.run_state import PrivateRun
from tests.support.applications import QUESTION, AppHarness
from tests.support.bundles import read_all_text
from tests.support.chat_server import make_chat_responder
from tests.support.judging import make_verdicts, parse_judge_input
from tests.support.server import Reply

HISTORY = [{"role": "user", "content": "before"}, {"role": "assistant", "content": "noted"}]


def configure_conversations(project, conversation_count, target, **config):
    """Write conversations in which turn T of conversation C has the query `C.T`.

    Each turn's expected answer is all of the conversation's queries so far, joined by `+`.
    """

    def build_turn(conversation_index, turn_number):
        return {
            "query": f"{conversation_index}.{turn_number}",
            "expected_answer": "+".join(
                f"{conversation_index}.{number}" for number in range(1, turn_number + 1)
            ),
        }

    project.write_file(
        "cases.jsonl",
        [
            {"id": f"c{index}", "turns": [build_turn(index, turn_number) for turn_number in (1, 2, 3)]}
            for index in range(conversation_count)
        ],
    )
    project.write_config(target, **config)
    project.write_policy({"metric": "exact_match", "min": 1}, max_retry_rate=1)


class SessionServer:
    """A fake server that identifies a conversation only by its session id.

    `inject_fault` takes a turn's query, and returns an error reply or None.
    """

    def __init__(self, inject_fault=lambda query: None):
        self.queries_by_session, self.inject_fault, self.lock = (
            defaultdict(list),
            inject_fault,
            threading.Lock(),
        )

    def __call__(self, request):
        with self.lock:
            query, error_reply = request.json["query"], self.inject_fault(request.json["query"])
            if error_reply and error_reply.status in (401, 429):
                return error_reply
            session_queries = self.queries_by_session[request.json["session_id"]]
            session_queries.append(query)
            return error_reply or {"answer": "+".join(session_queries)}


@pytest.mark.slow
def test_sessions_stay_isolated_and_ordered_across_retries_shards_and_resume(project, start_server):
    rng, call_counter, credentials_expired = random.Random(1), itertools.count(), [True]

    def inject_fault(query):
        if credentials_expired and next(call_counter) > 150:
            return Reply({}, 401)
        return Reply(status=0) if rng.random() < 0.04 else None

    session_server = SessionServer(inject_fault)
    configure_conversations(
        project, 200, {"http": start_server(session_server).url, "concurrency": 16, "retries": 6}
    )
    project.commit_all()
    assert project.run_suite("--shard", "1/2", "--passes", 2).exit_code == 2
    credentials_expired.clear()
    shard_bundles = [
        project.run_suite("--shard", f"{shard_number}/2", "--passes", 2, "--resume").bundle
        for shard_number in (1, 2)
    ]
    merge_result = project.run_cli("merge", *shard_bundles, "--out", "merged")
    assert (
        merge_result.exit_code,
        merge_result.get_metric_value("exact_match"),
        len(merge_result.traces),
    ) == (0, 1, 400)
    assert merge_result.get_metric_value("retry_rate") > 0
    for queries in session_server.queries_by_session.values():
        assert queries == [f"{queries[0].partition('.')[0]}.{turn}" for turn in range(1, len(queries) + 1)]
    complete_session_counts = Counter(
        queries[0] for queries in session_server.queries_by_session.values() if len(queries) == 3
    )
    assert (len(complete_session_counts), min(complete_session_counts.values())) == (200, 2)


def test_failed_turn_ends_conversation_and_is_reported(project, start_server):
    session_server = SessionServer(lambda query: Reply({}, 400) if query == "1.2" else None)
    configure_conversations(project, 2, {"http": start_server(session_server).url})
    result = project.run_suite("--passes", 1)
    assert sorted(map(len, session_server.queries_by_session.values())) == [2, 3]
    assert (result.exit_code, result.get_metric_value("exact_match")) == (1, 0.5)
    assert {trace["case_id"]: trace.get("failed_turn") for trace in result.traces} == {"c0": None, "c1": 2}
    assert "Case c1: turn 2: HTTP 400" in result.stderr


def test_429_is_retried_in_same_session(project, start_server):
    call_counter = itertools.count()
    session_server = SessionServer(
        lambda query: Reply({}, 429, {"Retry-After": "0.01"}) if next(call_counter) % 2 else None
    )
    configure_conversations(project, 3, {"http": start_server(session_server).url, "concurrency": 1})
    result = project.run_suite("--passes", 1)
    assert (
        result.exit_code,
        result.get_metric_value("retry_rate"),
        len(session_server.queries_by_session),
    ) == (0, 0, 3)


def test_conversation_aggregates_mean_scores_and_worst_checks(project):
    turns = [
        {"query": "one", "expected_answer": "one", "not_contains": "secret"},
        {"query": "secret", "expected_answer": "two", "not_contains": "secret"},
        {"query": "three"},
    ]
    project.write_file("cases.jsonl", [{"id": "c", "turns": turns}])
    project.write_file("app.py", "def answer(query, history):\n return {'answer': query, 'cost_usd': 1}")
    project.write_config()
    project.write_policy({"metric": "exact_match", "min": 1}, {"metric": "not_contains", "min": 1})
    result = project.run_suite("--passes", 1)
    assert [result.get_metric_value(name) for name in ("exact_match", "not_contains", "cost_usd")] == [
        0.5,
        0,
        3,
    ]
    assert [scores.get("exact_match") for scores in result.traces[0]["turn_scores"]] == [1, 0, None]
    assert "turn 2" in result.stdout
    assert "secret" not in read_all_text(result.bundle)
    log_path = PrivateRun.list_runs(project.path)[0].response_log_path
    saved_response = read_log_entries(log_path, lambda *_: True)["c", 1].response
    assert [turn.answer for turn in saved_response.turns] == ["one", "secret", "three"]


def test_forbidden_tool_in_one_turn_fails_conversation(project):
    turns = [{"query": name, "forbidden_tools": ["delete"]} for name in ("find", "delete", "find")]
    project.write_file("cases.jsonl", [{"id": "c", "turns": turns}])
    project.write_file(
        "app.py", "def answer(query, history):\n return {'answer': 'a', 'tool_calls': [query]}"
    )
    project.write_config()
    project.write_policy({"metric": "forbidden_tools", "max": 0})
    result = project.run_suite("--passes", 1)
    assert (result.exit_code, result.get_metric_value("forbidden_tools"), "turn 2" in result.stdout) == (
        1,
        1,
        True,
    )


# Stores one conversation in a global, as a notebook would, and is slow enough that the pool spawns more
# processes.
STATEFUL_APP_SOURCE = """
import json, os, sys, time
heard = []

def answer(query, history, session_id):
    time.sleep(0.03)
    if query == "1.2" and not os.path.exists("crashed"):
        open("crashed", "w").close()
        os._exit(int(os.environ["CODE"]))
    heard[:] = [*heard, query] if history else [query]
    assert [message["content"] for message in history[1::2]][-1:] == ["+".join(heard[:-1])][: len(history)]
    return "+".join(heard)

if __name__ == "__main__":
    for request in map(json.loads, sys.stdin):
        print(json.dumps(answer(request["query"], request["history"], request["session_id"])))
"""


@pytest.mark.slow
@pytest.mark.parametrize("target", [{"python": "app:answer"}, {"command": [sys.executable, "app.py"]}])
def test_turns_are_pinned_to_one_process_and_restart_after_crash(project, target):
    project.write_file("app.py", STATEFUL_APP_SOURCE)
    configure_conversations(project, 8, {**target, "concurrency": 3, "env": {"CODE": 1}})
    result = project.run_suite("--passes", 1)
    assert (result.exit_code, [trace["case_id"] for trace in result.traces if trace["retried"]]) == (
        0,
        ["c1"],
    )


def test_one_shot_script_runs_conversation_using_history(project):
    project.write_file(
        "app.py",
        """
        import json
        request = json.loads(input())
        print(json.dumps("+".join([m["content"] for m in request["history"][::2]] + [request["query"]])))
        """,
    )
    configure_conversations(project, 2, {"command": [sys.executable, "app.py"]})
    assert project.run_suite("--passes", 1).exit_code == 0


def test_server_assigned_session_id_is_sent_in_later_turns(project, start_server):
    queries_by_session = []

    def handle_request(request):
        session_id = int(request.headers["X-Session"] or len(queries_by_session))
        queries_by_session.extend([[]] * (session_id == len(queries_by_session)))
        queries_by_session[session_id].append(request.json["q"])
        return {"answer": "+".join(queries_by_session[session_id]), "session_id": session_id}

    http = {
        "url": start_server(handle_request).url,
        "body": {"q": "{{query}}"},
        "headers": {"X-Session": "{{server_session_id}}"},
    }
    configure_conversations(project, 2, {"http": http, "concurrency": 1})
    assert (project.run_suite("--passes", 1).exit_code, len(queries_by_session)) == (0, 2)

    # If `response` does not map `session_id`, each turn would start a new conversation.
    configure_conversations(project, 2, {"http": http | {"response": {"answer": "answer"}}})
    result = project.run_suite()
    assert (result.exit_code, "Map `session_id`" in result.stderr) == (2, True)


def test_template_receives_fixed_history_and_unique_session_id_per_case(project, start_server):
    server = start_server(lambda request: {"answer": "a"})
    body = {"all": "{{messages}}", "earlier": "{{history}}", "session": "{{session_id}}"}
    project.write_default_files().write_config({"http": {"url": server.url, "body": body}, "concurrency": 1})
    cases = [{"query": "q", "history": HISTORY}, {"query": "r"}, {"query": "s"}]
    project.write_file("cases.jsonl", [case | {"expected_answer": "a"} for case in cases])
    assert project.run_suite("--passes", 1).exit_code == 0
    request_bodies = [request.json for request in server.requests]
    assert request_bodies[0]["all"] == [*HISTORY, {"role": "user", "content": "q"}]
    assert (
        [request_body["earlier"] for request_body in request_bodies],
        len({request_body["session"] for request_body in request_bodies}),
    ) == (
        [HISTORY, [], []],
        3,
    )


def test_dropped_history_causes_warning_or_error(project, start_server):
    project.write_default_files().write_file(
        "cases.jsonl", [{"query": "q1", "history": HISTORY, "expected_answer": "a1"}]
    )
    assert "takes no `history`" in project.run_suite().stderr
    server = start_server(lambda request: {"answer": "a1"})
    project.write_config({"http": {"url": server.url, "body": {"q": "{{query}}", "s": "{{session_id}}"}}})
    result = project.run_suite()
    assert (result.exit_code, server.requests, "{{messages}}" in result.stderr) == (2, [], True)


def test_turn_with_mismatched_revision_fails_binding_check(project, start_server):
    def handle_request(request):
        return {"answer": "a", "revision": "0" * 40 if request.json["query"] == "0.1" else commit}

    configure_conversations(project, 1, {"http": start_server(handle_request).url})
    commit = project.commit_all()
    assert project.run_suite("--passes", 1, "--mode", "staging").get_check("binding")["status"] == "block"


def test_registered_application_receives_previous_turns(project, start_server, tmp_path, monkeypatch):
    monkeypatch.setenv("RAGHELM_OBSERVABILITY_DB", str(tmp_path / "store.sqlite3"))
    application = AppHarness(project, start_server)
    application.model = lambda body: f"reply {len(application.gateway.requests)}"
    turns = [{"query": QUESTION}, {"query": "And gifts?", "contains": "reply 2"}]
    project.write_file("cases.jsonl", [{"id": "c", "turns": turns}])
    application.evaluate()
    history_messages = application.gateway.requests[-1].json["messages"][1:3]
    assert history_messages == [
        {"role": "user", "content": QUESTION},
        {"role": "assistant", "content": "reply 1"},
    ]


def test_judge_grades_each_turn_with_actual_previous_answers(project, start_server):
    judge_inputs = []

    def grade_turn(body):
        judge_inputs.append(json.dumps(parse_judge_input(body)))
        return make_verdicts("no" if "0.1+0.2+0.3" in judge_inputs[-1] else "yes")

    judge = {
        "base_url": start_server(make_chat_responder(grade_turn)).url + "/v1",
        "model": "m",
        "rubrics": {"kind": "It is kind."},
    }
    configure_conversations(project, 1, {"http": start_server(SessionServer()).url}, judge=judge)
    project.write_policy({"metric": "scores.kind", "min": 0.5})
    result = project.run_suite("--passes", 1)
    assert (result.get_metric_value("scores.kind"), result.traces[0]["judge"]["calls"]) == (
        pytest.approx(2 / 3),
        3,
    )
    assert '"0.1+0.2"' in judge_inputs[-1]


BM25_APP_SOURCE = """
import json
import bm25s, Stemmer

corpus = json.load(open("corpus.json"))
ids, stemmer, index = list(corpus), Stemmer.Stemmer("english"), bm25s.BM25()

def tokens(texts):
    return bm25s.tokenize(texts, stopwords="en", stemmer=stemmer, show_progress=False)

index.index(tokens(list(corpus.values())), show_progress=False)

def answer(query, history):
    asked = [message["content"] for message in history if message["role"] == "user"] + [query]
    rows, _ = index.retrieve(tokens([" ".join(asked[-{turns}:])]), k=5, show_progress=False)
    return {{"retrieved": [ids[row] for row in rows[0]]}}
"""


def test_mtrag_change_that_ignores_history_is_blocked(project, data_directory):
    tasks = [
        json.loads(line) for line in (data_directory / "mtrag/reference.jsonl").read_bytes().splitlines()
    ]
    relevant_ids_by_task = defaultdict(list)
    for path in (data_directory / "mtrag/qrels").glob("*.tsv"):
        for task, passage, _ in list(csv.reader(path.read_text().splitlines(), delimiter="\t"))[1:]:
            relevant_ids_by_task[task].append(passage)
    cases = []
    for number, task in enumerate(task for task in tasks if task["task_id"] in relevant_ids_by_task):
        *history, last_message = (
            {"role": "user" if utterance["speaker"] == "user" else "assistant", "content": utterance["text"]}
            for utterance in task["input"]
        )
        case = {"id": number, "query": last_message["content"], "history": history}
        cases.append(case | {"relevant_ids": relevant_ids_by_task[task["task_id"]]})
    project.write_file(
        "corpus.json",
        {context["document_id"]: context["text"] for task in tasks for context in task["contexts"]},
    )
    project.write_file("cases.jsonl", cases)
    project.write_file("app.py", BM25_APP_SOURCE.format(turns=2))
    project.write_config({"python": "app:answer", "concurrency": 1})
    project.write_policy({"metric": "recall@5", "min": 0.5, "max_regression": "auto"})
    project.commit_all()
    baseline_result = project.run_suite()
    project.run_git("switch", "-c", "forget")
    project.write_file("app.py", BM25_APP_SOURCE.format(turns=1))
    project.commit_all()
    current_result = project.run_suite("--base", "main")
    assert [
        (run.exit_code, round(run.get_metric_value("recall@5"), 4))
        for run in (baseline_result, current_result)
    ] == [
        (0, 0.8179),
        (1, 0.7711),
    ]


def test_private_log_grows_linearly_with_turns_and_keeps_each_history(project):
    project.write_default_files().write_file(
        "app.py", "def answer(query, history):\n    return query.upper()"
    )
    turns = [{"query": f"turn {number}.", "contains": "turn"} for number in range(40)]
    project.write_file("cases.jsonl", [{"id": "c", "turns": turns}])
    project.write_policy({"metric": "contains", "min": 1})
    assert project.run_suite().exit_code == 0
    [log_path] = (
        path for path in project.path.glob(".raghelm/private/*/*.jsonl") if b"TURN" in path.read_bytes()
    )
    assert log_path.read_text().count("TURN 0.") == 2
    [entry] = read_log_entries(log_path, lambda *_: True).values()
    assert [len(turn.history) for turn in entry.turns] == list(range(0, 80, 2))
    assert [message["content"] for message in entry.turns[1].history] == ["turn 0.", "TURN 0."]
