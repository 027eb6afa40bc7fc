import asyncio

from deepeval import evaluate
from deepeval.evaluate import AsyncConfig, CacheConfig, DisplayConfig
from deepeval.metrics import BaseMetric, ExactMatchMetric
from deepeval.test_case import LLMTestCase
from job import CASES, CONCURRENCY, fetch_all_answers, print_exact_match


class Contains(BaseMetric):
    __name__ = "Contains"

    def __init__(self, threshold=1):
        self.threshold = threshold

    def measure(self, test_case, *args, **options):
        self.score = float(test_case.context[0] in test_case.actual_output)
        self.success = self.score >= self.threshold
        return self.score

    async def a_measure(self, test_case, *args, **options):
        return self.measure(test_case)

    def is_successful(self):
        return self.success


test_cases = [
    LLMTestCase(
        input=case["query"],
        actual_output=answer,
        expected_output=case["expected_answer"],
        context=[case["contains"]],
    )
    for case, answer in zip(CASES, asyncio.run(fetch_all_answers()), strict=True)
]
# The fastest settings: no per-case output, and no cache writes.
result = evaluate(
    test_cases,
    [ExactMatchMetric(), Contains()],
    async_config=AsyncConfig(max_concurrent=CONCURRENCY),
    display_config=DisplayConfig(show_indicator=False, print_results=False),
    cache_config=CacheConfig(write_cache=False),
)
print_exact_match(test_result.metrics_data[0].score for test_result in result.test_results)
