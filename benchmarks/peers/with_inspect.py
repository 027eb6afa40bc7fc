import asyncio

from inspect_ai import Task, eval_async
from inspect_ai.dataset import Sample
from inspect_ai.model import ModelOutput
from inspect_ai.scorer import exact, includes
from inspect_ai.solver import solver
from job import CASES, CONCURRENCY, open_client, print_exact_match


@solver
def call_service():
    async def solve(state, generate):
        state.output = ModelOutput.from_content("service", await clients["fetch_answer"](state.input_text))
        return state

    return solve


async def main():
    samples = [Sample(id=case["id"], input=case["query"], target=case["expected_answer"]) for case in CASES]
    async with open_client() as clients["fetch_answer"]:
        task = Task(dataset=samples, solver=call_service(), scorer=[exact(), includes()])
        (log,) = await eval_async(task, model=None, max_samples=CONCURRENCY, log_realtime=False)
    print_exact_match([log.results.scores[0].metrics["mean"].value * len(CASES)])


clients = {}
asyncio.run(main())
