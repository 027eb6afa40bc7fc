"""Computes the cost of tokens, from a configured price or from the offline table of genai-prices."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from datetime import datetime

from msgspec import Struct

from raghelm_action.contracts.judge import Price
from raghelm_action.contracts.manifest import ModelRef
from raghelm_action.contracts.response import TOKEN_FIELDS, Response


def look_up_cost(
    units: Mapping[str, float],
    model: str,
    *,
    provider_id: str | None = None,
    url: str | None = None,
    billed_at: datetime | None = None,
    price_context: Mapping[str, str] | None = None,
) -> float | None:
    """Return the list price of `units` in US dollars, or None if the table lacks `model`.

    `units` are named as in genai-prices, such as `input_tokens`. If the table has neither `provider_id` nor
    `url`, as for a gateway, the price is that of the model's maker.
    """
    from genai_prices import Usage
    from genai_prices.data_snapshot import get_snapshot

    table = get_snapshot()
    try:
        provider_ids: Sequence[str | None] = [table.find_provider(None, provider_id, url).id]
    except LookupError:
        # None finds the maker from the model's name, which the table cannot do for OpenAI's embeddings.
        provider_ids, model = [None, "openai"], model.rpartition("/")[2]
    for candidate_id in provider_ids:
        # The library raises ValueError for inconsistent counts, such as more cached tokens than input tokens.
        with suppress(LookupError, ValueError):
            cost = table.calc(Usage(**units), model, candidate_id, None, billed_at, price_context)
            return float(cost.total_price)
    return None


class Pricing(Struct, frozen=True):
    """Prices the responses that report their tokens but not their cost."""

    price: Price | None = None
    # The model whose list price applies if there is no `price`.
    model: ModelRef | None = None

    def fill_cost(self, response: Response) -> None:
        """Set `response.cost_usd` if it is None and the price is known."""
        if response.cost_usd is not None or response.input_tokens is None or response.output_tokens is None:
            return
        if self.price:
            response.cost_usd = self.price.compute_cost(
                response.input_tokens, response.output_tokens, response.cache_read_tokens or 0
            )
        elif self.model:
            units = {name: getattr(response, name) or 0 for name in TOKEN_FIELDS}
            response.cost_usd = look_up_cost(units, self.model.model, provider_id=self.model.provider)
