"""Trees of small models, and their completions by enumeration."""

from collections import Counter

import numpy as np

from pytest_decodeaudit import Decoder, draw_samples


def tree_of(model, prompts=("go",), **options):
    return draw_samples(model, prompts, **{"draw_with": "tree", "max_draws": 2000} | options)


def by_reply(table):
    return table.groupby(["id", "completion"]).probability.sum().to_dict()


def enumerated(folder, prompts, decoder, length, stop=None):
    """Each reply's probability, from a plain pass for every prefix and the numpy decoder."""
    import torch
    import transformers

    tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
    network = transformers.AutoModelForCausalLM.from_pretrained(folder).requires_grad_(False)
    found = Counter()
    for number, prompt in enumerate(prompts, 1):
        ids, waiting = tokenizer(prompt)["input_ids"], [((), 1.0)]
        while waiting:
            tokens, chance = waiting.pop()
            text = tokenizer.decode(tokens, skip_special_tokens=True)
            is_stopped = tokens[-1:] == (tokenizer.eos_token_id,) or (stop and stop in text)
            if is_stopped or len(tokens) == length:
                found[number, text.partition(stop)[0] if stop else text] += chance
                continue
            logits = network(torch.tensor([[*ids, *tokens]])).logits[0, -1].numpy()
            step = Decoder.parse(decoder).probabilities(logits, None, ids, tokens)
            waiting += [((*tokens, t), chance * step[t]) for t in np.flatnonzero(step).tolist()]
    return dict(found)
