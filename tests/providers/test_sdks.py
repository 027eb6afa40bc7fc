"""Real SDKs through the proxy, against a loopback provider: live for the baseline, then replayed."""

import json

import pytest

from tests.support.frameworks import NO_TELEMETRY_ENV, get_frameworks_python, link_node_modules
from tests.support.providers import (
    API_KEY,
    EMBEDDING_TOKENS,
    INPUT_TOKENS,
    OUTPUT_TOKENS,
    FakeProvider,
    ToolUse,
    find_case_number,
)
from tests.support.replay import get_live_reasons, get_recording_path

pytestmark = pytest.mark.slow

PYTHON_APP = """
import os
import anthropic, openai
from agents import Agent, Runner, function_tool
from google import genai
from langchain.agents import create_agent
from langchain_openai import ChatOpenAI

gpt, claude, gemini = openai.OpenAI(), anthropic.Anthropic(), genai.Client()
azure = openai.AzureOpenAI(api_version="2024-10-21", azure_endpoint=os.environ["AZURE_OPENAI_ENDPOINT"])

def look_up(topic: str) -> str:
    "Look a topic up."
    return "tool result"

def ask_claude(messages):
    with claude.messages.stream(model="claude-sonnet-4-5", max_tokens=99, messages=messages) as stream:
        return stream.get_final_message().content[0]

def answer(query, case):
    messages = [{"role": "user", "content": query}]
    match case["id"]:
        case "openai-chat":
            return gpt.chat.completions.create(model="gpt-4o", messages=messages).choices[0].message.content
        case "openai-chat-stream":
            chunks = gpt.chat.completions.create(model="gpt-4o", messages=messages, stream=True)
            return "".join(chunk.choices[0].delta.content or "" for chunk in chunks if chunk.choices)
        case "openai-responses":
            return gpt.responses.create(model="gpt-4o", input=query).output_text
        case "openai-responses-stream":
            *_, last_event = gpt.responses.create(model="gpt-4o", input=query, stream=True)
            return last_event.response.output_text
        case "openai-embeddings":
            vector = gpt.embeddings.create(model="text-embedding-3-small", input=query).data[0].embedding
            return "a" + query[1:] if vector == [0.6, 0.8] else "wrong"
        case "azure":
            return azure.chat.completions.create(model="gpt-4o", messages=messages).choices[0].message.content
        case "anthropic":
            message = claude.messages.create(model="claude-sonnet-4-5", max_tokens=99, messages=messages)
            return message.content[0].text
        case "anthropic-stream":
            return ask_claude(messages).text
        case "anthropic-tool":
            tool_use = ask_claude([{"role": "user", "content": query + " look_up"}])
            return "a" + query[1:] if tool_use.input else "wrong"
        case "gemini":
            return gemini.models.generate_content(model="gemini-2.5-flash", contents=query).text
        case "gemini-stream":
            chunks = gemini.models.generate_content_stream(model="gemini-2.5-flash", contents=query)
            return "".join(chunk.text for chunk in chunks)
        case "langchain-tool":
            agent = create_agent(ChatOpenAI(model="gpt-4o"), [look_up])
            return agent.invoke({"messages": messages})["messages"][-1].content
        case "agents-tool":
            agent = Agent("Bot", model="gpt-4o", tools=[function_tool(look_up)])
            return Runner.run_sync(agent, query).final_output
"""

NODE_APP = """
import { createInterface } from "node:readline";
import { openai } from "@ai-sdk/openai";
import { generateText, stepCountIs, streamText, tool } from "ai";
import OpenAI from "openai";
import { z } from "zod";

const client = new OpenAI();
const look_up = tool({ inputSchema: z.object({ topic: z.string() }), execute: async () => "tool result" });
const handlers = {
  "openai": async (input) => (await client.responses.create({ model: "gpt-4o", input })).output_text,
  "vercel-stream": (prompt) => streamText({ model: openai.chat("gpt-4o"), prompt }).text,
  "vercel-tool": async (prompt) => {
    const providerOptions = { openai: { store: false } };
    const options = { prompt, providerOptions, tools: { look_up }, stopWhen: stepCountIs(3) };
    return (await generateText({ model: openai("gpt-4o"), ...options })).text;
  },
};
for await (const line of createInterface({ input: process.stdin })) {
  const { id, query } = JSON.parse(line);
  console.log(JSON.stringify({ answer: await handlers[id](query) }));
}
"""


def call_tool_then_answer(body):
    text = json.dumps(body)
    if "look_up" in text and "tool result" not in text:
        return ToolUse("look_up", {"topic": "leave"})
    return f"a{find_case_number(body)}"


def run_live_then_replayed(project, server, case_ids, target):
    """Assert that both runs answer every case and measure the same usage. Return the usage by case id."""
    expected_tools = {"expected_tools": [{"name": "look_up", "arguments": {"topic": "leave"}}]}
    project.write_file(
        "cases.jsonl",
        [
            {"id": case_id, "query": f"q{n}", "expected_answer": f"a{n}"}
            | (expected_tools if case_id.endswith("-tool") else {})
            for n, case_id in enumerate(case_ids)
        ],
    )
    key_names = ("OPENAI_API_KEY", "AZURE_OPENAI_API_KEY", "ANTHROPIC_API_KEY", "GEMINI_API_KEY")
    providers = dict.fromkeys(
        ("AZURE_OPENAI_ENDPOINT", "ANTHROPIC_BASE_URL", "GOOGLE_GEMINI_BASE_URL"), server.url
    )
    project.write_config(
        {
            **target,
            "concurrency": 1,
            "env": NO_TELEMETRY_ENV | dict.fromkeys(key_names, API_KEY),
            "providers": providers | {"OPENAI_BASE_URL": f"{server.url}/v1"},
        }
    )
    project.write_policy({"metric": "exact_match", "min": 1}, {"metric": "tool_exact", "min": 1})
    base = project.commit_all()
    live = project.run_suite("--passes", 1)
    assert live.exit_code == 0, live.output
    assert API_KEY not in get_recording_path(project, live).read_text()
    server.requests.clear()
    project.commit_all()
    replayed = project.run_suite("--passes", 1, "--base", base)
    assert replayed.exit_code == 0, replayed.output
    assert get_live_reasons(replayed) == {"model_check": len(server.requests)}
    assert replayed.manifest["providers"]["replayed"] == live.manifest["providers"]["live"]
    live_usage, replayed_usage = (
        {
            trace["case_id"]: (trace["input_tokens"], trace["output_tokens"], trace["cost_usd"])
            for trace in traces
        }
        for traces in (live.traces, replayed.traces)
    )
    assert live_usage == replayed_usage
    return live_usage, live.manifest["providers"]["models"]


def build_expected_usage(input_price, cached_price, output_price, request_count=1):
    """Return the tokens and cost of the fake provider's replies, at prices for a million tokens."""
    cost = (200 * input_price + 800 * cached_price + OUTPUT_TOKENS * output_price) / 1e6
    return pytest.approx([request_count * value for value in (INPUT_TOKENS, OUTPUT_TOKENS, cost)])


def test_python_sdks(project, start_server):
    gpt, claude = build_expected_usage(2.5, 1.25, 10), build_expected_usage(3, 0.3, 15)
    expected_usage = {
        **dict.fromkeys(
            ("openai-chat", "openai-chat-stream", "openai-responses", "openai-responses-stream"), gpt
        ),
        "openai-embeddings": pytest.approx([EMBEDDING_TOKENS, 0, EMBEDDING_TOKENS * 0.02 / 1e6]),
        "azure": gpt,
        **dict.fromkeys(("anthropic", "anthropic-stream", "anthropic-tool"), claude),
        **dict.fromkeys(("gemini", "gemini-stream"), build_expected_usage(0.3, 0.03, 2.5)),
        **dict.fromkeys(("langchain-tool", "agents-tool"), build_expected_usage(2.5, 1.25, 10, 2)),
    }
    project.write_file("app.py", PYTHON_APP)
    target = {"python": "app:answer", "interpreter": str(get_frameworks_python())}
    server = start_server(FakeProvider(call_tool_then_answer))
    usage, models = run_live_then_replayed(project, server, expected_usage, target)
    assert usage == expected_usage
    assert models == {
        "embeddings": ["text-embedding-3-small"],
        "generation": ["claude-sonnet-4-5", "gemini-2.5-flash", "gpt-4o-2024-08-06"],
    }


def test_node_sdks(project, start_server):
    link_node_modules(project.path)
    project.write_file("app.mjs", NODE_APP)
    expected_usage = dict.fromkeys(("openai", "vercel-stream"), build_expected_usage(2.5, 1.25, 10))
    expected_usage["vercel-tool"] = build_expected_usage(2.5, 1.25, 10, 2)
    server = start_server(FakeProvider(call_tool_then_answer))
    usage, _ = run_live_then_replayed(project, server, expected_usage, {"command": ["node", "app.mjs"]})
    assert usage == expected_usage
