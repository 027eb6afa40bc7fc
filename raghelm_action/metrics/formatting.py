"""Formatting of numbers and lists, for check reasons and reports."""


def format_metric_value(metric: str, value: float, *, signed: bool = False, extra_digits: int = 0) -> str:
    """Format `value` with the unit and precision of `metric`. With `signed`, a positive value has a `+`."""
    magnitude = abs(value)
    if metric.startswith(("latency", "ttft")):
        text = f"{magnitude:,.{(magnitude < 100) + extra_digits}f} ms"
    elif metric.startswith("cost_usd"):
        text = f"${magnitude:.{(4 if magnitude >= 0.001 else 6) + extra_digits}f}"
    elif metric.startswith(("answer_length", "input_tokens", "output_tokens")):
        text = f"{magnitude:,.{extra_digits}f}"
    else:
        text = f"{magnitude:.{3 + extra_digits}f}"
    sign = "-" if value < 0 else "+" * signed
    return sign + text if text.strip("$0. ms") else text


def format_distinct_values(metric: str, value: float, threshold: float) -> tuple[str, str]:
    """Format `value` and `threshold` with enough digits that close values do not look equal."""
    extra_digits = 0
    while extra_digits < 8 and abs(value - threshold) > 1e-11:
        if format_metric_value(metric, value, extra_digits=extra_digits) != format_metric_value(
            metric, threshold, extra_digits=extra_digits
        ):
            break
        extra_digits += 1
    return format_metric_value(metric, value, extra_digits=extra_digits), format_metric_value(
        metric, threshold, extra_digits=extra_digits
    )


def format_count(number: int, noun: str) -> str:
    """Format `number` followed by `noun`, which is pluralized unless `number` is 1."""
    plural_suffix = "es" if noun.endswith("s") else "s"
    return f"{number:,} {noun}{plural_suffix * (number != 1)}"


def format_truncated_list(names: list[str], max_items: int = 5) -> str:
    """Join the first `max_items` of `names` with commas, and append the count of those omitted."""
    return ", ".join(names[:max_items]) + (
        f" (and {len(names) - max_items:,} more)" if len(names) > max_items else ""
    )
