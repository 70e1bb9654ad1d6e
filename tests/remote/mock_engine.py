"""A server that draws words from a Markov chain, by the slow oracle's rules and its own seeds."""

import math
import random
from functools import cache

from tests import oracles
from tests.scripted import EOS

WORDS = [f"<w{number}>" for number in range(70)]
PIECES = ["<unk>", EOS, *WORDS]
PROMPTS = WORDS[:8]
_ORDERS = {"vllm": "temp minp topk topp", "llama.cpp": "topk topp minp temp"}
_DEFAULTS = {
    "vllm": {"temperature": 1, "top_k": 0, "top_p": 1, "min_p": 0},
    "llama.cpp": {"temperature": 0.8, "top_k": 40, "top_p": 0.95, "min_p": 0.05},
}
_FIELDS = {"temp": "temperature", "topk": "top_k", "topp": "top_p", "minp": "min_p"}


def _chances(word):
    generator = random.Random(word)
    weights = {w: math.exp(generator.gauss(0, 1.7)) for w in WORDS}
    return {w: 0.97 * weight / sum(weights.values()) for w, weight in weights.items()} | {EOS: 0.03}


SCRIPT = {word: _chances(word) for word in WORDS}


@cache
def next_chances(decoder, word, noise=0):
    """Of each of `WORDS`, and then of the end."""
    generator = random.Random(f"noise {word}")
    logits = [math.log(chance) + generator.gauss(0, noise) for chance in SCRIPT[word].values()]
    return oracles.decode(decoder, logits)


class MockEngine:
    """`edit` changes each request as a proxy would, and `amend` each choice."""

    def __init__(self, engine="vllm", edit=dict, amend=dict, noise=0):
        self.engine, self.edit, self.amend, self.noise = engine, edit, amend, noise
        self.requests = []

    def __call__(self, path, request):
        self.requests.append(request)
        request = _DEFAULTS[self.engine] | self.edit(request)
        is_chat = "messages" in request
        text = request["messages"][-1]["content"] if is_chat else request["prompt"]
        prompt = [word if word in WORDS else WORDS[0] for word in text.split()]
        pieces, text, finish = self._draw(request, prompt[-1])
        choice = {"message": {"content": text}} if is_chat else {"text": text}
        choice["finish_reason"] = finish
        if request.get("return_token_ids"):
            choice["token_ids"] = list(map(PIECES.index, pieces))
            choice["prompt_token_ids"] = list(map(PIECES.index, prompt))
        return 200, {"choices": [self.amend(choice)], "model": request["model"]}

    def _decoder(self, request):
        if request["temperature"] == 0:
            return "greedy"
        steps = ((step, request[_FIELDS[step]]) for step in _ORDERS[self.engine].split())
        return "+".join(f"{step}{value}" for step, value in steps if value > 0)

    def _draw(self, request, word):
        generator, decoder = random.Random(request.get("seed")), self._decoder(request)
        pieces, text = [], ""
        while len(pieces) < request["max_tokens"]:
            (word,) = generator.choices([*WORDS, EOS], next_chances(decoder, word, self.noise))
            pieces.append(word)
            if word == EOS:
                return pieces, text, "stop"
            text += word
            if word in request.get("stop", ()):
                return pieces, text.removesuffix(word), "stop"
        return pieces, text, "length"


def says(text="fine", finish="stop", **more):
    """A reply on either route."""
    message = {"content": text, **more}
    return 200, {"choices": [{"text": text, "message": message, "finish_reason": finish}]}


def varied(request):
    return says(f"reply {request['seed']}")


def chats(texts):
    return [[{"role": "user", "content": text}] for text in texts]
