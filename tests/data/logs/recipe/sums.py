"""Inspect's task. With `broken`, one sample raises in its second epoch."""

from inspect_ai import Task, task
from inspect_ai.dataset import FieldSpec, json_dataset
from inspect_ai.scorer import Score, includes, mean, scorer
from inspect_ai.solver import generate, prompt_template, solver


@solver
def trip(broken):
    async def solve(state, generate):
        if broken and (state.sample_id, state.epoch) == ("b", 2):
            raise RuntimeError("The connection was lost.")
        return state

    return solve


@scorer(metrics={"letters": [mean()], "brief": [mean()]})
def shape():
    async def score(state, target):
        letters = len(state.output.completion)
        return Score(value={"letters": letters, "brief": "C" if letters < 12 else "P"})

    return score


@task
def sums(broken=False):
    return Task(
        dataset=json_dataset("sums.jsonl", FieldSpec(input="question", target="answer")),
        solver=[trip(broken), prompt_template("What is {prompt}? Be brief."), generate()],
        scorer=[includes(), shape()],
    )
