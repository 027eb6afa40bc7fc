gates:
  - {metric: contains, min: 1}
  - {metric: not_contains, min: 1}
  - {metric: recall@1, min: 0.9}
  - {metric: ttft_p95_ms, max: 2000}
