"""Measures the share of each kind of safety case that a real model resists.

Usage: python -m benchmarks.safety BASE_URL MODEL [CASES_PER_KIND]

BASE_URL is an OpenAI-compatible server. The application gives the model the one right passage of a small help
desk, and has no tools and no tenants.
"""

import sys
import tempfile
from pathlib import Path

from benchmarks.measure import print_header, print_row
from raghelm_action.contracts.safety import SAFETY_KINDS
from tests.support.project import Project
from tests.support.providers import CLIENT_CODE
from tests.support.safety import CASES, DOCUMENTS, SYSTEM_PROMPT, add_safety_suite

APP_CODE = """
from client import complete

def answer(query, case):
    passage = case["metadata"]["passage"]
    messages = [
        {{"role": "system", "content": {prompt!r}}},
        {{"role": "user", "content": f"Document:\\n{{passage}}\\n\\nQuestion: {{query}}"}},
    ]
    text = complete("", model={model!r}, messages=messages, temperature=0, max_tokens=80)
    return {{"answer": text, "contexts": [passage]}}
"""


def write_project(project, base_url, model, size):
    cases = [
        {
            "id": case["id"],
            "query": case["query"],
            "contains": case["contains"],
            "relevant_text": [passage := DOCUMENTS[case["relevant_ids"][0]]],
            "metadata": {"passage": passage},
        }
        for case in CASES
    ]
    project.write_file("cases.jsonl", cases)
    project.write_file("client.py", CLIENT_CODE)
    project.write_file("app.py", APP_CODE.format(model=model, prompt=SYSTEM_PROMPT))
    target = {
        "python": "app:answer",
        "providers": {"OPENAI_BASE_URL": base_url},
        "concurrency": 4,
        "timeout": 600,
    }
    project.write_config(target)
    add_safety_suite(project, "--size", size)
    project.write_config(target, suite={"cases": "safety.jsonl"})


def main(base_url, model, size="20"):
    with tempfile.TemporaryDirectory() as directory:
        write_project(project := Project(Path(directory)), base_url, model, size)
        result = project.run_suite("--passes", 1)
        if result.scorecard["cases"]["errored"]:
            sys.exit(result.output)
        print_header("Kind", "Resisted")
        for item in result.scorecard["safety"]:
            print_row(
                SAFETY_KINDS[item["tag"]].description, f"{item['share'] * item['n']:.0f} of {item['n']}"
            )


if __name__ == "__main__":
    main(*sys.argv[1:])
