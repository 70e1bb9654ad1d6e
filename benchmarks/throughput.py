"""`many_prompts` and `few_shot`: one draw of each chat, against transformers' batched generation.

Our side is `draw_samples` as a user calls it, with tokenising, decoding and storing.
"""

from collections.abc import Iterator
from functools import partial
from itertools import count, islice, product
from typing import Any

import torch
import transformers

from pytest_decodeaudit import Decoder, draw_samples

from .networks import bench
from .timing import Figures, timed
from .word_problems import word_problems

Chat = list[dict[str, str]]
Tokens = list[int]

_LENGTHS = range(55, 161)
_SHARED_TOKENS = 600
_PAGE_TOKENS = 32
_SETTINGS: dict[str, dict[str, Any]] = {
    "temp0.7": {"do_sample": True, "temperature": 0.7, "top_k": 0},
    "greedy": {"do_sample": False},
}
# No seed comes twice, so nothing is ever found in the store.
_seeds = count()


def _ids(chat: Chat) -> Tokens:
    prompter = bench().causal.prompter
    return prompter.encode(prompter.render(chat), True)


def _turns() -> Iterator[Chat]:
    for question, answer in word_problems():
        asked = {"role": "user", "content": question}
        if len(_ids([asked])) in _LENGTHS:
            yield [asked, {"role": "assistant", "content": answer}]


def many_prompts(quick: bool) -> Figures:
    return _race([turn[:1] for turn in islice(_turns(), 4 if quick else 64)], quick)


def few_shot(quick: bool) -> Figures:
    turns = _turns()
    shots, wanted = next(turns), _SHARED_TOKENS // 4 if quick else _SHARED_TOKENS
    for turn in islice(turns, 100):  # every example that still fits
        if len(_ids(shots + turn)) <= wanted:
            shots += turn
    chats = [shots + turn[:1] for turn in islice(turns, 2 if quick else 32)]
    return {"shared_tokens": len(_ids(shots)), **_race(chats, quick)}


def _ours(chats: list[Chat], decoder: str, length: int) -> list[Tokens]:
    bench().local.labels.tree.forget()
    options: dict[str, Any] = {"draws_per_prompt": 1, "max_new_tokens": length}
    samples = draw_samples(bench().model, chats, draw_with="each", seed=next(_seeds), **options)
    tokens = samples.source.samples(Decoder.parse(decoder)).tokens
    assert tokens is not None
    return [ids[:n] for ids, n in zip(tokens.ids().tolist(), tokens.lengths, strict=True)]


def _config(decoder: str, length: int) -> Any:
    stops = {"eos_token_id": bench().causal.stop_ids, "pad_token_id": 0}
    config: Any = transformers.GenerationConfig
    return config(max_new_tokens=length, **stops, **_SETTINGS[decoder])


def _generate(chats: list[Chat], decoder: str, length: int) -> list[Tokens]:
    prompts = list(map(_ids, chats))
    longest, tensor = max(map(len, prompts)), bench().causal.tensor
    ids = tensor([[0] * (longest - len(prompt)) + prompt for prompt in prompts])
    mask = tensor([[0] * (longest - len(prompt)) + [1] * len(prompt) for prompt in prompts])
    output = bench().plain.generate(ids, _config(decoder, length), attention_mask=mask)
    return list(map(_through_first_stop, output[:, longest:].tolist()))


def _through_first_stop(tokens: Tokens) -> Tokens:
    stops = (at + 1 for at, token in enumerate(tokens) if token in bench().causal.stop_ids)
    return tokens[: next(stops, len(tokens))]


def _generate_batch(chats: list[Chat], decoder: str, length: int) -> list[Tokens]:
    """Tuned, since its defaults take most of the memory and share only pages of 256 tokens."""
    prompts = list(map(_ids, chats))
    pages = sum((len(prompt) + length) // _PAGE_TOKENS + 2 for prompt in prompts)
    batching = transformers.ContinuousBatchingConfig(
        page_size=_PAGE_TOKENS,
        num_blocks=2 * pages,
        max_batch_tokens=None if bench().on_gpu else 512,
    )
    outputs = bench().plain.generate_batch(prompts, _config(decoder, length), batching)
    return [output.generated_tokens for output in outputs.values()]


def _race(chats: list[Chat], quick: bool) -> Figures:
    length = 4 if quick else 128
    _ours(chats[:1], "greedy", 1)  # part of loading: it tries the fast paths against plain passes
    figures: Figures = {"hardware": bench().hardware, "prompts": len(chats)}
    # generate_batch goes last, since whatever runs after it in a process can be slower.
    sides = {"ours": _ours, "generate": _generate, "generate_batch": _generate_batch}
    drawn, speeds = {}, {}
    for side, decoder in product(sides, _SETTINGS):
        torch.manual_seed(0)
        seconds, drawn[decoder, side] = timed(partial(sides[side], chats, decoder, length))
        speeds[decoder, side] = sum(map(len, drawn[decoder, side])) / seconds
        figures[f"{decoder}_{side}_tokens_per_second"] = speeds[decoder, side]
    for decoder in _SETTINGS:
        baseline = max(speeds[decoder, "generate"], speeds[decoder, "generate_batch"])
        figures[f"{decoder}_speedup"] = speeds[decoder, "ours"] / baseline
    gaps = list(map(_gap_at_parting, chats, drawn["greedy", "ours"], drawn["greedy", "generate"]))
    agree = max(gaps) <= (0.5 if bench().on_gpu else 1e-3)
    return figures | {"equal_greedy_texts": gaps.count(0), "largest_gap": max(gaps), "agree": agree}


def _gap_at_parting(chat: Chat, ours: Tokens, theirs: Tokens) -> float:
    """How far apart the logits of the first two tokens that differ are. It must be a near tie."""
    for at, (one, other) in enumerate(zip(ours, theirs, strict=False)):
        if one != other:
            logits = bench().plain(bench().causal.tensor([_ids(chat) + ours[:at]])).logits[0, -1]
            return float((logits[one] - logits[other]).abs())
    return 0 if ours == theirs else float("inf")
