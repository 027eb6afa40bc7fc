"""Tests of `target.node` and of scorers in JavaScript, with the real Node.js."""

import asyncio
import shutil
from contextlib import contextmanager
from pathlib import Path

import pytest

from raghelm_action.contracts.case import Case, ToolCall
from raghelm_action.contracts.errors import CallError
from raghelm_action.contracts.target import TargetConfig
from raghelm_action.targets.factory import create_live_target
from raghelm_action.transport.secrets import Secrets
from tests.support.agent_model import (
    PASSAGES,
    SEARCH_CALLS,
    TWO_STEP_USAGE,
    build_provider_env,
    summarize_passages,
    summarize_run,
    summarize_usage,
)
from tests.support.frameworks import link_node_modules

pytestmark = [pytest.mark.slow, pytest.mark.skipif(not shutil.which("node"), reason="needs Node.js")]

HISTORY = ({"role": "user", "content": "I am Ada"}, {"role": "assistant", "content": "Hello"})
ANSWER_SOURCE = 'export const answer = (query: string): string => "a" + query.slice(1);\n'


@contextmanager
def open_node_target(project, name, warn=lambda message: None, **settings):
    """Yield a function that calls the target `name` with the fields of a case."""
    config = TargetConfig(node=name, concurrency=1, **settings)
    target = create_live_target(config, project.path, Secrets(), warn)
    with asyncio.Runner() as runner:
        call = runner.run(target.__aenter__())
        try:
            yield lambda query="q", **fields: runner.run(call(Case("c", query, **fields)))
        finally:
            runner.run(target.__aexit__(None, None, None))


def get_error(call, *args, **fields):
    with pytest.raises(CallError) as raised:
        call(*args, **fields)
    return raised.value


@pytest.mark.parametrize(
    ("name", "source"),
    [
        ("app.mts:default", "await 0; export default async (query: string) => query + '!';"),
        (
            "app.cjs:answer",
            "const api = { mark: '!', answer(q) { return q + this.mark } }; module.exports = api;",
        ),
        ("app.js:default", "module.exports = (query) => query + '!';"),
        ("app.js:default", "exports.__esModule = true; exports.default = (query) => query + '!';"),
        (
            "my app #1/app.js:bot.ask",
            "export const bot = { mark: '!', ask(q, mark = this.mark) { return q + mark } };",
        ),
    ],
)
def test_export_of_either_module_system_is_called(project, name, source):
    project.write_file(name.partition(":")[0], source)
    with open_node_target(project, name) as call:
        assert call("é\u2028😀").answer == "é\u2028😀!"


def test_imports_resolve_as_in_a_bundler(project):
    files = {
        "tsconfig.json": '\ufeff{ // Note\n"extends": "./config/base", "include": ["**/*.ts",], }',
        "config/base.json": '{"compilerOptions": {"paths": {"@/*": ["../absent/*", "../src/*"]}}}',
        "src/app.ts": """
            import { a } from "./a"; import { b } from "./b.js"; import { c } from "@/c";
            import legacy from "./legacy.cts";
            export const answer = () => a + b + c + legacy;
        """,
        "src/legacy.cts": 'module.exports = require("./d") as string;',
        "src/d.cts": 'module.exports = "d";',
        **{
            f"src/{path}.ts": f'export const {path[0]}: string = "{path[0]}";'
            for path in ("a", "b", "c/index")
        },
    }
    for name, source in files.items():
        project.write_file(name, source)
    with open_node_target(project, "src/app.ts:answer") as call:
        assert call().answer == "abcd"


def test_results_and_streams_become_responses(project):
    project.write_file(
        "app.mjs",
        """
        class Reply { get answer() { return "a" } retrieved = new Set([7n]) }
        const functions = {
          instance: () => new Reply(),
          fields: () => ({ answer: Promise.resolve("a"), toolCalls: ["t"], costUsd: 1, ttft_ms: 5,
            scores: new Map([["toneFit", 0.5]]), usage: { inputTokens: 3, outputTokens: 4 } }),
          async *generator() {
            const retrieved = ["d0"];
            yield { retrieved, scores: { first: 1 }, toolCalls: ["t"] };
            yield* ["\\ud83d", "\\ude00", { answer: "b", retrieved: ["d1"], scores: { second: 0 } }];
          },
          readable() {
            const retrieved = [];
            function* iterText() { yield "a"; retrieved.push("d1"); yield "b" }
            return { answer: ReadableStream.from(iterText()), retrieved };
          },
          context: (context) => JSON.stringify(context),
        };
        export const answer = (query, { ...context } = {}) => functions[query](context);
        """,
    )
    with open_node_target(project, "app.mjs:answer") as call:
        instance, fields, generator, readable = map(call, ("instance", "fields", "generator", "readable"))
        context = call(
            "context", history=HISTORY[:1], session_id="s", metadata={"k": 1}, contains=("secret",)
        )
    assert (instance.answer, instance.retrieved_ids) == ("a", ["7"])
    assert (fields.answer, fields.tool_calls, fields.cost_usd, fields.ttft_ms) == (
        "a",
        [ToolCall("t")],
        1,
        None,
    )
    assert (fields.scores, fields.input_tokens, fields.output_tokens) == ({"tone_fit": 0.5}, 3, 4)
    assert (generator.answer, generator.scores) == ("😀b", {"first": 1, "second": 0})
    assert (generator.retrieved_ids, generator.unranked_passages[0].id) == (["d1"], "d0")
    assert (readable.answer, readable.retrieved_ids, 0 < readable.ttft_ms < readable.latency_ms) == (
        "ab",
        ["d1"],
        True,
    )
    assert context.answer == (
        '{"id":"c","metadata":{"k":1},"history":[{"role":"user","content":"I am Ada"}],'
        '"session_id":"s","sessionId":"s"}'
    )


def test_failures_are_errors_and_the_next_call_succeeds(project):
    project.write_file(
        "app.mjs",
        """
        const fail = (fields) => { throw Object.assign(new Error("failed"), fields) };
        const functions = {
          ok: () => "a",
          thrown: () => fail({}),
          thrownNull() { throw null },
          limited: () => fail({ status: 429, headers: new Headers({ "retry-after": "7" }) }),
          reset: () => fail({ cause: Object.assign(new Error("read"), { code: "ECONNRESET" }) }),
          reported: () => ({ answer: "a", error: new Error("failed") }),
          *midStream() { yield "a"; fail({}) },
          *errorChunk() { yield* ["a", { error: "failed" }, { error: "" }] },
          *empty() {},
          *numberChunk() { yield 5 },
          nothing() {},
          unknown: () => ({ reply: "a" }),
          circular() { const scores = {}; scores.self = scores; return { scores } },
          exit: () => process.exit(3),
          rejection: () => new Promise(() => Promise.reject(new Error("unhandled"))),
          loop() { for (;;); },
        };
        export const answer = (query) => functions[query]();
        """,
    )
    expected_errors = {
        "thrown": ("target_error", False, "app.mjs:1"),
        "thrownNull": ("target_error", False, "threw null"),
        "limited": ("rate_limited", True, "failed"),
        "reset": ("target_error", True, "Caused by: Error: read"),
        **dict.fromkeys(("reported", "midStream", "errorChunk"), ("target_error", False, "failed")),
        "empty": ("invalid_response", False, "no answer"),
        "numberChunk": ("invalid_response", False, "not text"),
        "nothing": ("invalid_response", False, "returned nothing. Return the answer"),
        "unknown": ("invalid_response", False, "only reply. Return the answer"),
        "circular": ("target_error", False, "circular"),
        "exit": ("crash", True, "code 3"),
        "rejection": ("crash", True, "unhandled"),
        "loop": ("timeout", True, ""),
    }
    with open_node_target(project, "app.mjs:answer", timeout=2) as call:
        for query, (kind, is_transient, text) in expected_errors.items():
            error = get_error(call, query)
            assert (error.kind, error.transient, text in str(error)) == (kind, is_transient, True), query
            assert "raghelm_action" not in str(error) or kind == "crash"
            assert call("ok").answer == "a"


def test_stdio_and_open_handles_do_not_disturb_a_run(project):
    project.write_default_files().write_file("preload.cjs", "console.log('preloaded');")
    project.write_file(
        "app.mjs",
        """
        import { execSync } from "node:child_process";
        import fs from "node:fs";
        console.log('{"result": "printed on import"}');
        setInterval(() => {}, 1000);
        process.on("exit", () => fs.writeFileSync("exited.txt", ""));
        export function answer(query) {
          process.stdout.write('{"result": "wrong"}');
          fs.writeSync(1, "from a logger");
          execSync("echo from a child; cat", { stdio: "inherit" });
          return fs.readFileSync(0, "utf8") + "a" + query.slice(1);
        }
        """,
    )
    project.write_config(
        {"node": "app.mjs:answer", "concurrency": 1, "env": {"NODE_OPTIONS": "-r ./preload.cjs"}}
    )
    result = project.run_suite()
    assert (result.exit_code, result.get_metric_value("exact_match")) == (0, 1)
    assert ("printed on import" in result.output, (project.path / "exited.txt").exists()) == (False, True)


@pytest.mark.parametrize(
    ("target", "expected_text"),
    [
        ({"node": "app.ts:anwser"}, "app.ts has no export anwser. It exports: answer, version"),
        ({"node": "app.ts:version"}, "Export a function that calls it"),
        ({"node": "absent.ts:answer"}, "absent.ts"),
        ({"node": "enum.ts:answer"}, "enum is not supported"),
        (
            {"node": "app.ts:answer", "interpreter": "absent-node"},
            "with absent-node, which must be Node.js 26",
        ),
        ({"node": "app:answer"}, "is not FILE:EXPORT"),
    ],
)
def test_target_that_cannot_start_is_explained(project, target, expected_text):
    project.write_default_files().write_file("app.ts", f"{ANSWER_SOURCE}export const version = 1;")
    project.write_file("enum.ts", f"enum Mode {{ Fast }}\n{ANSWER_SOURCE}")
    project.write_config(target)
    result = project.run_suite()
    assert (result.exit_code, expected_text in result.stderr) == (2, True), result.stderr


def test_conversation_stays_in_one_process_and_dropped_history_is_reported(project):
    project.write_file(
        "app.mjs",
        """
        import { setTimeout } from "node:timers/promises";
        const turnCounts = {};
        export async function answer(query, { history, sessionId }) {
          await setTimeout(60);
          turnCounts[sessionId] = (turnCounts[sessionId] ?? 0) + 1;
          return `${turnCounts[sessionId]} ${history.length}`;
        }
        export const stateless = (query) => query;
        """,
    )
    turns = [{"query": "q", "expected_answer": f"{n + 1} {2 * n}"} for n in range(3)]
    project.write_file("cases.jsonl", [{"id": n, "turns": turns} for n in range(4)])
    project.write_policy({"metric": "exact_match", "min": 1})
    project.write_config({"node": "app.mjs:answer", "concurrency": 2})
    result = project.run_suite()
    assert (result.exit_code, "takes no `history`" in result.output) == (0, False)
    project.write_config({"node": "app.mjs:stateless", "concurrency": 1})
    assert "takes no `history`" in project.run_suite().output


def test_reuse_depends_on_the_imported_files(project):
    project.write_default_files().write_file("src/app.ts", 'export { answer } from "shared/rag";')
    project.write_file("tsconfig.json", {"compilerOptions": {"paths": {"shared/*": ["./lib/*"]}}})
    project.write_file("lib/rag.ts", ANSWER_SOURCE)
    project.write_config({"node": "src/app.ts:answer", "paths": ["src"], "concurrency": 1})
    project.commit_all()
    project.run_suite("--passes", 1)
    project.write_file("lib/unused.ts", "")
    assert all(trace["reused"] for trace in project.run_suite("--base", "main").traces)
    project.write_file("lib/rag.ts", ANSWER_SOURCE.replace('"a"', '"b"'))
    assert project.run_suite("--base", "main", "--passes", 1).exit_code == 1


@pytest.fixture
def sdk_project(project):
    link_node_modules(project.path)
    shutil.copy(Path(__file__).with_name("apps") / "with_ai_sdk.ts", project.path / "app.mts")
    return project


def test_ai_sdk_results_become_responses(sdk_project, provider_server):
    warnings, env = [], build_provider_env(provider_server.url)
    with open_node_target(sdk_project, "app.mts:answer", warnings.append, env=env) as call_target:

        def call(name, query="cats"):
            return call_target(query, metadata={"name": name})

        for name in ("generated", "streamed", "nestedStream"):
            response = call(name)
            assert summarize_run(response) == ("They purr", PASSAGES, SEARCH_CALLS)
            assert (summarize_usage(response), response.ttft_ms is None) == (
                TWO_STEP_USAGE,
                name == "generated",
            )
            assert summarize_run(call(name, "hello")) == ("Hi", [], [])
            assert summarize_passages(call(name, "order")) == [(None, None, "shipped")]
            assert get_error(call, name, "limit").kind == "rate_limited"
        assert response.cost_usd == 0.5
        assert summarize_run(call("structured")) == ('{"fact": "They purr"}', PASSAGES, SEARCH_CALLS)
        assert (call("object").answer, call("toolless").retrieved) == ('{"fact":"They purr"}', None)
        for name in ("withPassages", "spread"):
            assert summarize_run(call(name)) == ("Hi", PASSAGES, [])
        assert (call("parts").tool_calls, summarize_usage(call("parts"))) == (SEARCH_CALLS, TWO_STEP_USAGE)
        for name in ("hostedSearch", "apiResponse"):
            assert summarize_run(call(name))[:2] == ("They purr", PASSAGES)
        assert not warnings
        assert ([call("withheldSearch").retrieved for _ in range(2)], len(warnings)) == ([None, None], 1)
        for name, text in {
            "streamError": "overloaded",
            "filtered": "content-filter",
            "httpResponse": "streamText",
        }.items():
            assert text in str(get_error(call, name))


@pytest.mark.parametrize("name", ["agent", "agent.stream"])
def test_ai_sdk_agent_keeps_the_results_of_tools_in_its_session(sdk_project, provider_server, name):
    with open_node_target(
        sdk_project, f"app.mts:{name}", env=build_provider_env(provider_server.url)
    ) as call:
        response = call("cats", history=HISTORY, session_id="s")
        assert summarize_run(response) == ("They purr", PASSAGES, SEARCH_CALLS)
        assert (response.ttft_ms is None) == (name == "agent")
        conversation = call("Recall", history=HISTORY, session_id="s").answer
        assert [conversation.count(text) for text in ("Be brief", "I am Ada", "cats purr")] == [1, 1, 1]
        assert "purr" not in call("Recall").answer


def test_scorer_in_typescript_is_called_and_its_imports_are_guarded(project):
    project.write_default_files(2).write_policy({"metric": "scores.same", "min": 1})
    files = {
        "package.json": {"type": "module", "imports": {"#trim": {"default": "./lib/trim.ts"}}},
        "tsconfig.json": {"compilerOptions": {"paths": {"@/*": ["./lib/*"]}}},
        "evals/score.ts": """
            import { isEqual } from "@/equal";
            export async function score(testCase, response) {
              return { score: isEqual(testCase.expected_answer, response.answer), reason: "compared" };
            }
        """,
        "lib/equal.ts": """
            import { trim } from "#trim"; import { lower } from "@acme/text";
            export const isEqual = (a: string, b: string) => lower(trim(a)) === b;
        """,
        "lib/trim.ts": "export const trim = (text: string) => text.trim();",
        "lib/unused.ts": "export {};",
        "packages/text/package.json": {"name": "@acme/text", "type": "module", "main": "index.js"},
        "packages/text/index.js": "export const lower = (text) => text.toLowerCase();",
        ".gitignore": "node_modules",
    }
    for name, content in files.items():
        project.write_file(name, content)
    (project.path / "node_modules/@acme").mkdir(parents=True)
    (project.path / "node_modules/@acme/text").symlink_to("../../packages/text")
    project.write_config({"python": "app:answer", "concurrency": 1}, scorers={"same": "evals/score.ts:score"})
    project.commit_all()
    assert project.run_suite("--base", "main").exit_code == 0
    imported_names = ["lib/equal.ts", "lib/trim.ts", "packages/text/index.js"]
    for name in (*imported_names, "lib/unused.ts"):
        project.write_file(name, f"{files[name]}\n// Edited")
    project.write_app(wrong=[0])
    result = project.run_suite("--base", "main")
    assert (result.exit_code, result.get_metric_value("scores.same")) == (1, 0.5)
    assert [change["subjects"][0] for change in result.get_check("base.changes")["changes"]] == imported_names


def test_model_calls_of_a_node_target_are_replayed(sdk_project, provider_server):
    env = build_provider_env(provider_server.url)
    providers = {"OPENAI_BASE_URL": env.pop("OPENAI_BASE_URL")}
    target = {"node": "app.mts:agent", "env": env, "providers": providers, "concurrency": 1}
    sdk_project.write_config(target)
    sdk_project.write_file("cases.jsonl", [{"id": n, "query": "cats", "contains": "purr"} for n in range(10)])
    sdk_project.write_policy({"metric": "contains", "min": 1, "max_regression": "auto"})
    sdk_project.commit_all()
    assert sdk_project.run_suite("--passes", 1).exit_code == 0
    provider_server.requests.clear()
    sdk_project.write_file("README.md", "A change")
    assert sdk_project.run_suite("--base", "main").exit_code == 0
    # Without replay, each case makes two calls.
    assert len(provider_server.requests) < 10
