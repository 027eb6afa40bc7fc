"""A project whose runs have something for every part of `raghelm view`, and helpers to read its page."""

import json
import re

from tests.support.judging import JudgeHarness, make_judge_model

MARKUP = '</script><img src=x onerror="window.injected=1"><script>window.injected=1</script><!--<script>'
REFUND_PASSAGE = "Keep your receipt. Refunds are accepted within 30 days of delivery. Sale items are final."
# A target that alternates between the responses to a query, even if it is restarted.
APP = """
import json

def answer(query, history=None):
    responses = json.load(open("responses.json"))
    responses[query].reverse()
    with open("responses.json", "w") as stream:
        json.dump(responses, stream)
    return responses[query][-1]
"""
CASES = """
# The support team maintains these.
- id: refund
  query: How long do I have to ask for a refund?
  expected_answer: 30 days  # From the terms.
  relevant_text: Refunds are accepted within 30 days of delivery.
  tags: [billing]
- id: order
  turns:
    - {query: Where is order 17?, expected_answer: left the warehouse}
    - query: When will it arrive?
      expected_answer: Friday
  tags: [shipping]
- {id: markup, query: "<b>Is this bold?</b>", expected_answer: plain}
- {id: hours, query: When are you open?, expected_answer: "9 to 5"}
- {id: café, query: Y a-t-il un café ?, expected_answer: Oui}
"""


@make_judge_model
def judge_by_containment(item, judge_input):
    if "expected_answer" in judge_input:
        return "correct" if judge_input["expected_answer"][0] in item else "incorrect"
    return "supported" if item in " ".join(judge_input["context"]) else "unsupported"


def make_response(answer, passage=None, **fields):
    return {"answer": answer, "retrieved": [{"id": "terms", "text": passage or answer}], **fields}


def record_runs(project, start_server):
    """Record a baseline, then a run in which `refund` and `order` are worse and `hours` is flaky."""
    tool_calls = [{"name": "track_order", "arguments": {"order": 17}}]
    responses = {
        "How long do I have to ask for a refund?": [
            make_response("Refunds are accepted within 30 days of delivery.", REFUND_PASSAGE)
        ],
        "Where is order 17?": [make_response("It left the warehouse today.", tool_calls=tool_calls)],
        "When will it arrive?": [make_response("It arrives on Friday.", tool_calls=tool_calls)],
        "<b>Is this bold?</b>": [make_response(f"{MARKUP} \ud800", MARKUP, citations=[MARKUP])],
        "When are you open?": [make_response("We open 9 to 5."), make_response("We never close.")],
        "Y a-t-il un café ?": [make_response("Oui, au premier étage.")],
    }
    harness = JudgeHarness(project, start_server, judge_by_containment)
    harness.write_config({"suite": {"cases": "cases.yaml"}})
    project.write_file("app.py", APP)
    project.write_file("cases.yaml", CASES)
    project.write_file("responses.json", responses)
    project.write_policy({"metric": "correctness", "min": 0.6}, {"metric": "faithfulness", "min": 0.5})
    baseline = project.run_suite("--passes", 2)
    changed_responses = {
        "How long do I have to ask for a refund?": [
            make_response("Refunds are accepted within 14 days of purchase.", REFUND_PASSAGE)
        ],
        "When will it arrive?": [make_response("It arrives on Monday.", tool_calls=tool_calls)],
    }
    project.write_file("responses.json", responses | changed_responses)
    return baseline, project.run_suite("--passes", 2, "--baseline", baseline.bundle)


def parse_page(html):
    """Return the header and the cases in `html`."""
    header, *parts = map(json.loads, re.findall(r'<script type="application/json">(.*?)</script>', html))
    return header, [case for part in parts for case in part["cases"]]
