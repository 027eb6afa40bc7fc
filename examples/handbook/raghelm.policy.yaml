id: handbook
version: 1
gates:
  - {metric: ndcg@3, min: 0.85, max_regression: auto}
  - {metric: text_recall@3, min: 0.85, max_regression: auto}
  - {metric: contains, min: 0.75, max_regression: auto}
  - {metric: contains, tag: security, min: 0.8}
  - {metric: latency_p95_ms, max: 2000}
min_cases: 40
