import asyncio
import json
from pathlib import Path

from job import CASES, fetch_all_answers, print_exact_match

rows = [
    {"id": case["id"], "exact": answer == case["expected_answer"], "contains": case["contains"] in answer}
    for case, answer in zip(CASES, asyncio.run(fetch_all_answers()), strict=True)
]
Path("results.jsonl").write_text("\n".join(map(json.dumps, rows)))
print_exact_match(row["exact"] for row in rows)
