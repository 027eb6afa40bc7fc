import click


@click.command()
def action() -> None:
    """Run as a step of a GitHub Actions job.

    Reads the action's inputs from INPUT_* and the event from the runner's variables. Writes the job's
    summary and outputs, posts to the pull request, and exits with the verdict's code. With no event
    there is no base, and only the absolute gates apply.

    \b
    Example:
      INPUT_CONFIG=evals/raghelm.yaml raghelm action
    """
    from raghelm_action.workflows.action.main import run_action

    raise click.exceptions.Exit(run_action())
