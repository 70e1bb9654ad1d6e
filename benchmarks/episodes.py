"""`episodes`: 32 episodes of four turns, against a loop over transformers' `generate`."""

from itertools import islice
from typing import Any

import transformers

from pytest_decodeaudit import draw_samples

from .networks import bench
from .timing import Figures, timed
from .word_problems import word_problems

_FOLLOW_UPS = ("Go on.", "Check that again.", "Now give the answer.", "Thank you.")


def _agent(messages: list[Any], chat: Any) -> list[str]:
    for text in _FOLLOW_UPS:
        messages += [chat(messages), {"role": "user", "content": text}]
    return [message["content"] for message in messages[1::2]]


def episodes(quick: bool) -> Figures:
    count, length = (2, 4) if quick else (32, 16)
    questions = [question for question, _ in islice(word_problems(), count)]
    causal, config = bench().causal, transformers.GenerationConfig
    greedy = config(max_new_tokens=length, eos_token_id=causal.stop_ids, pad_token_id=0)  # type: ignore[no-untyped-call]

    def chat(messages: list[Any]) -> dict[str, str]:
        ids = causal.prompter.encode(causal.prompter.render(messages), True)
        reply = bench().plain.generate(causal.tensor([ids]), greedy)[0, len(ids) :]
        text = causal.tokenizer.decode(reply, skip_special_tokens=True)
        return {"role": "assistant", "content": text}

    def ours(prompts: list[str]) -> list[Any]:
        options: dict[str, Any] = {"max_new_tokens": length, "unfinished": "judge"}
        samples = draw_samples(bench().model, prompts, agent=_agent, draws_per_prompt=1, **options)
        return list(samples.table("greedy").state)

    ours(["Hello"])  # part of loading
    seconds, found = timed(lambda: ours(questions))
    baseline, plain = timed(
        lambda: [_agent([{"role": "user", "content": q}], chat) for q in questions]
    )
    equal = sum(one == other for one, other in zip(found, plain, strict=True))
    figures: Figures = {
        "hardware": bench().hardware,
        "baseline_seconds": baseline,
        "seconds": seconds,
    }
    return figures | {
        "speedup": baseline / seconds,
        "equal_episodes": equal,
        "agree": equal == count,
    }
