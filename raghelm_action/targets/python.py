"""`python: module:name`: a function, or a framework's chain, engine, pipeline or agent."""

from raghelm_action.contracts.ports import LiveTarget
from raghelm_action.contracts.target import TargetConfig
from raghelm_action.targets.context import TargetContext
from raghelm_action.targets.function import open_function_target
from raghelm_action.transport.functions import build_python_command


def open_target(config: TargetConfig, context: TargetContext) -> LiveTarget:
    assert config.python
    command = build_python_command(
        config.python, config.interpreter, context.directory, "targets.frameworks:Responder"
    )
    return open_function_target(command, config, context)
