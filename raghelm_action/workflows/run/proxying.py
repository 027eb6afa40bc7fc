"""Runs a target behind the proxy of `target.providers`."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, closing
from pathlib import Path

from raghelm_action.contracts.ports import LiveTarget
from raghelm_action.metrics.catalog import PERCENTILES
from raghelm_action.providers.activity import ActivityLog
from raghelm_action.providers.proxy import ProviderProxy
from raghelm_action.providers.replay import Replayer
from raghelm_action.targets.factory import create_live_target
from raghelm_action.workflows.run.plan import Plan


@asynccontextmanager
async def open_proxy(plan: Plan, recording_path: Path) -> AsyncIterator[tuple[LiveTarget, ProviderProxy]]:
    """Yield the unopened target of `plan` and its proxy, which appends to `recording_path`."""
    has_latency_gate = not PERCENTILES.keys().isdisjoint(plan.metric_specs.required)
    with closing(Replayer(*plan.load_recordings())) as replayer, closing(ActivityLog(recording_path)) as log:
        proxy = ProviderProxy(
            plan.target_config,
            plan.secrets,
            replayer,
            log,
            is_paced=has_latency_gate,
            reads_prompts="no_prompt_leak" in plan.metric_specs.required,
        )
        async with proxy.serve():
            yield (
                create_live_target(plan.target_config, plan.target_directory, plan.secrets, plan.warn, proxy),
                proxy,
            )
