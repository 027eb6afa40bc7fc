"""`judged_deepeval.py URL CONCURRENCY`: scores each answer on three judged metrics with default settings."""

from deepeval.metrics import AnswerRelevancyMetric, ContextualRelevancyMetric, FaithfulnessMetric
from deepeval.models import GPTModel
from deepeval.test_case import LLMTestCase
from job import CASES, URL, fetch_responses_to_judge

model = GPTModel("gpt-4o-mini", api_key="none", base_url=f"{URL}/v1")
scores = []
for case, response in zip(CASES, fetch_responses_to_judge(), strict=True):
    test_case = LLMTestCase(
        input=case["query"], actual_output=response["answer"], retrieval_context=response["contexts"]
    )
    for metric_class in (FaithfulnessMetric, AnswerRelevancyMetric, ContextualRelevancyMetric):
        metric = metric_class(model=model, async_mode=False)
        metric.measure(test_case, _show_indicator=False)
        scores.append(metric.score)
print(f"scored {sum(0 <= score <= 1 for score in scores)}")
