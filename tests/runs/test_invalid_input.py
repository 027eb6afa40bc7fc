"""An invalid config or policy exits with 2 before any call, and reports the file, the line and a hint."""

import pytest

TARGET = "target:\n  python: app:answer\n"
SUITE = "suite:\n  cases: cases.jsonl\n"
GATE = "gates:\n  - {metric: f1, min: 0.5}\n"
BILLION_LAUGHS_YAML = "a0: &a0 [x, x, x, x, x, x, x, x, x]\n" + "".join(
    f"a{n + 1}: &a{n + 1} [{', '.join([f'*a{n}'] * 9)}]\n" for n in range(12)
)

INVALID_CONFIGS = [
    (
        TARGET + "  concurency: 2\n" + SUITE,
        "raghelm.yaml:3: unknown key `target.concurency`",
        "'concurrency'",
    ),
    (TARGET + "suit:\n  cases: cases.jsonl\n", "raghelm.yaml:3: unknown key `suit`", "'suite'"),
    (TARGET + SUITE + TARGET, "raghelm.yaml:5: the key 'target' is repeated from line 1", "Keep one"),
    (TARGET, "raghelm.yaml:1: `suite` is missing", "The cases"),
    ("", "raghelm.yaml:1: `target` is missing", "system under test"),
    ("- target\n", "raghelm.yaml:1: the file must be a mapping", "target, suite"),
    (
        TARGET + "  http: http://127.0.0.1\n" + SUITE,
        "raghelm.yaml:1: `target` has python and http",
        "exactly one",
    ),
    (TARGET + "  timeout: -1\n" + SUITE, "raghelm.yaml:3: `target.timeout`", "timeout of one call"),
    ("target:\n  python: app.py\n" + SUITE, "raghelm.yaml:2: `target.python`", "module:function"),
    ("target:\n\tpython: app:answer\n", "raghelm.yaml:2: this is not valid YAML", "spaces"),
    (
        "target:\n  http:\n    body: {q: {{query}}}\n",
        "raghelm.yaml:3: a key is not plain text",
        '"{{query}}"',
    ),
    ("target:\n  http: {url: x, response: {anser: a}}\n" + SUITE, "raghelm.yaml:2:", "'answer'"),
    ("target:\n  http: localhost:8000\n" + SUITE, "raghelm.yaml:2: `target.http.url`", "http://"),
    (
        "target:\n  http:\n    url: http://127.0.0.1\n    body: {q: '{{expected_answer}}'}\n" + SUITE,
        "raghelm.yaml:4:",
        "{{query}}",
    ),
    (
        "target:\n  http:\n    url: http://127.0.0.1\n    response: {answer: 'a['}\n" + SUITE,
        "raghelm.yaml:4:",
        "JMESPath",
    ),
    ("target:\n  http: 'http://{{query}}/'\n" + SUITE, "raghelm.yaml:2:", "path or query"),
    (TARGET + SUITE + "policy: nowhere.yaml\n", "raghelm.yaml:5: there is no policy", "raghelm init"),
    (TARGET + SUITE + "prompts: [gone.md]\n", "raghelm.yaml:5: no file matches 'gone.md'", "relative"),
    (TARGET + "  paths: [scr/]\n" + SUITE, "raghelm.yaml:3: no file matches 'scr/'", "relative"),
    ("target:\n  http: {url: x, headers: {A: Bearer $TOK}}\n" + SUITE, "raghelm.yaml:2:", "${TOK}"),
    (BILLION_LAUGHS_YAML, "aliases expand past the limit", "fewer"),
    ("a: " + "[" * 101 + "]" * 101, "raghelm.yaml:1: nesting is over the limit", "Flatten"),
    ((TARGET + SUITE).encode("utf-16"), "raghelm.yaml: the file is not UTF-8", "Save it as UTF-8"),
]

INVALID_POLICIES = [
    ("gates:\n  - {metric: f1, minimum: 0.5}\n", ":2: unknown key `gates[0].minimum`", "'min'"),
    (GATE + "  - metric: ndgc@10\n    min: 0.5\n", ":3: unknown metric 'ndgc@10'", "'ndcg@10'"),
    (GATE + "  - {metric: scores.Tone, min: 0}\n", ":3: unknown metric", "'scores.tone'"),
    (GATE + "  - {metric: faithfulness, min: 0.5}\n", ":3: ", "judge"),
    (GATE + "  - {metric: mrr}\n", ":3: `gates[1]` has no threshold", "Add min"),
    (GATE + "  - {metric: mrr, min: .nan}\n", ":3: `gates[1].min`", "lowest value"),
    (GATE + "  - {metric: mrr, min: 0.9, max: 0.1}\n", ":3: `gates[1]` can never pass", "no higher"),
    (GATE + "  - {metric: mrr, max_regression: -0.1}\n", ":3: `gates[1].max_regression`", "auto"),
    (GATE + "  - {metric: mrr, max_regression: 5}\n", ":3: ", "5%"),
    (GATE + "  - {metric: mrr, min: 80}\n", ":3: ", "0 to 1"),
    (GATE + "  - {metric: error_rate, max: 5}\n", ":3: ", "0 to 1"),
    (GATE + "  - {metric: mrr, min: , max_regression: auto}\n", ":3: ", "remove"),
    (GATE + "  - {metric: f1, max: 1}\n", ":1: `gates` has two gates named 'f1'", "give each an id"),
    ("gates: []\n", ":1: `gates` would check nothing", "min or max"),
    ("gates:\n  - {metric: f1, max_regression: auto}\n", ":1: `gates` would check nothing", "min or max"),
    ("id:\n" + GATE, ":1: `id` is blank", "remove it"),
    ("id:\u00a0release\n" + GATE, ":2: this is not valid YAML", "no-break space"),
    (GATE + "max_age: 30\n", ":3: `max_age` is not a duration", "30d"),
    (
        GATE + "waivers:\n  - {gate: f1, reason: r, owner: o}\n",
        ":4: `waivers[0]` has no limit",
        "`value` or `expires`",
    ),
    (
        GATE + "waivers:\n  - {gate: f2, reason: r, owner: o, expires: 2030-01-01}\n",
        ":3: `waivers` names the unknown gate",
        "'f1'",
    ),
    (GATE + "---\n" + GATE, "several YAML documents", "Remove"),
]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "content", "expected_message", "expected_hint"),
    [pytest.param("raghelm.yaml", *row, id=f"config-{n}") for n, row in enumerate(INVALID_CONFIGS)]
    + [pytest.param("raghelm.policy.yaml", *row, id=f"policy-{n}") for n, row in enumerate(INVALID_POLICIES)],
)
def test_invalid_file_exits_2_with_location_and_hint(project, name, content, expected_message, expected_hint):
    project.write_default_files().write_file("app.py", "open('imported', 'w')\n")
    project.write_file(name, content if isinstance(content, bytes) else content.encode())
    result = project.run_suite()
    assert result.exit_code == 2
    assert result.stderr.startswith(f"Error: {name}")
    assert expected_message in result.stderr
    assert expected_hint in result.stderr
    assert not (project.path / "imported").exists()


def test_yaml_formatting_variants_load(project):
    project.write_default_files()
    gates = "gates:\r\n- &g {metric: f1, min: .50}\r\n- {<<: *g, metric: mrr}\r\n"
    policy = "\ufeff---\r\nid: no\r\nversion: 1.10\r\n" + gates
    project.write_file("raghelm.policy.yaml", policy.encode())
    scorecard = project.run_suite().scorecard
    assert (scorecard["policy_id"], scorecard["policy_version"]) == ("no", "1.10")
    assert [(check["id"], check["min"]) for check in scorecard["checks"][:2]] == [("f1", 0.5), ("mrr", 0.5)]


@pytest.mark.parametrize(
    ("args", "expected_message"),
    [
        (["--config", "other.yaml"], "raghelm init"),
        (["--base", "origin/main"], "git fetch"),
        (["--baseline", "nowhere"], "no such directory"),
        (["--out", "app.py"], "never overwritten"),
        (["--out", "app.py/inside"], "app.py: File exists"),
        (["--shard", "3/2"], "I/N"),
    ],
)
def test_invalid_option_exits_2_before_importing_target(project, args, expected_message):
    project.write_default_files().write_file("app.py", "open('imported', 'w')\n")
    project.commit_all()
    result = project.run_suite(*args)
    assert (result.exit_code, result.bundle) == (2, None)
    assert expected_message in result.stderr
    assert not (project.path / "imported").exists()
