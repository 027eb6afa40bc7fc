"""The simulated system under test, which gives the model its ground truth.

A quality maps each gate to the number of cases that are good under that gate.
"""

import random
from functools import cached_property
from urllib.parse import parse_qs, urlsplit

from tests.support.server import LoopbackServer, Reply

# The last case does not count towards quality. For a flaky target it is correct with probability 0.5.
CASE_COUNT, MAX_QUALITY, MIN_PASSING_QUALITY = 12, 11, 3
MAIN_GATE = "exact_match"
SECOND_GATES = ["mrr", "cost_usd"]


class SimulatedTarget:
    """An HTTP service on loopback. The model sets its attributes before each run."""

    def __init__(self, rng, *, is_flaky, is_caching=False):
        self.is_flaky, self.is_caching, self._rng = is_flaky, is_caching, random.Random(rng.random())
        self.quality, self.revision = {}, None
        # By gate, the number of cases that the provider breaks. raghelm cannot see it in any input.
        self.drift = {}
        # None, "down" (every call fails), "partial" (every second case fails) or "blank" (all are wrong).
        self.outage = None
        self.call_count, self._cache = 0, {}

    @cached_property
    def server(self):
        return LoopbackServer(
            lambda request: self.build_reply(request) or Reply({}, 503, {"Retry-After": "0"})
        )

    def stop(self):
        if "server" in vars(self):
            self.server.stop()

    def reset(self, outage=None):
        """Clear the cache and the call count, as a new deployment does."""
        self.outage, self.call_count, self._cache = outage, 0, {}

    def compute_quality(self, code_quality, experiment=0, drift=None):
        """Return the quality that a run observes. `drift` defaults to the current drift."""
        drift = self.drift if drift is None else drift
        return {
            gate: max(quality - experiment - drift.get(gate, 0), 0) for gate, quality in code_quality.items()
        }

    def is_unavailable(self, case_index):
        return self.outage == "down" or (self.outage == "partial" and case_index % 2)

    def get_answer(self, case_index, quality):
        is_lucky = case_index == MAX_QUALITY and self.is_flaky and self._rng.random() < 0.5
        return f"a{case_index}" if (case_index < quality or is_lucky) and self.outage != "blank" else "wrong"

    def build_reply(self, request):
        (experiment,) = parse_qs(urlsplit(request.path).query)["experiment"]
        return self.answer_case(int(request.json["query"][1:]), int(experiment))

    def answer_case(self, case_index, experiment):
        """Return the body of the response, or None if the call fails."""
        self.call_count += 1
        if self.is_unavailable(case_index):
            return None
        if case_index in self._cache:
            return self._cache[case_index] | {"cost_usd": 0}
        quality = self.compute_quality(self.quality, experiment)
        reply = {
            "answer": self.get_answer(case_index, quality[MAIN_GATE]),
            "retrieved": [f"d{case_index}" if case_index < quality.get("mrr", MAX_QUALITY) else "other"],
            "cost_usd": 0.001 if case_index < quality.get("cost_usd", MAX_QUALITY) else 1,
            "revision": self.revision,
        }
        if self.is_caching:
            self._cache[case_index] = reply
        return reply
