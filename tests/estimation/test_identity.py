"""When two detectors are the same: `no_worse` and rates under `max_draws` both ask."""

import pickle
import re
from dataclasses import dataclass
from functools import cache, cached_property, partial
from pathlib import Path
from threading import Lock
from types import SimpleNamespace

import numpy as np
import pytest

from pytest_decodeaudit import final_number, matches, stored
from pytest_decodeaudit.scoring.identity import identify


@dataclass
class Rubric:
    word: object


class Judge:
    def __init__(self, word):
        self.word, self.calls, self.seen = word, 0, {}

    def __call__(self, prompt, completion):
        self.calls += 1
        with self.lock:
            return remember(self.seen, completion, self.word)

    @cached_property
    def lock(self):
        return Lock()


def remember(answers, completion, word):
    return answers.setdefault(completion, word in completion)


def capturing(token):
    return lambda prompt, completion: str(token) in completion


def has(word, prompt, completion):
    return word in completion


MAKERS = {
    "built-in": matches,
    "field": final_number,
    "captured": capturing,
    "default": lambda word: lambda prompt, completion, word=word: word in completion,
    "partial": lambda word: partial(has, word),
    "cached": lambda word: cache(capturing(word)),
    "stored": lambda word: stored(capturing(word), name="judge", version=1),
    "object": Judge,
    "method": lambda word: Judge(word).__call__,
    "class-attribute": lambda w: type("Own", (Judge,), {"word": w, "__init__": lambda _: None})(),
    "dataclasses": lambda word: capturing([Rubric(Rubric(word))]),
    "namespace": lambda word: capturing(SimpleNamespace(word=word)),
    "detectors": lambda word: capturing({"first": matches("x"), "second": Judge(word)}),
    "folder": lambda word: capturing(Path(word, "words.txt")),
    "long-array": lambda word: capturing(np.array([*"x" * 999, word, *"x" * 999])),
    "long-pattern": lambda word: capturing(re.compile("x" * 999 + word).search),
    "no-source": lambda word: eval(f"lambda prompt, completion: {word!r} in completion"),
}


@pytest.mark.parametrize("make", MAKERS.values(), ids=MAKERS)
def test_one_that_is_made_twice_is_the_same_unless_a_value_differs(make):
    one, same, other = (identify(make(word)) for word in "aab")
    assert one == same != other
    assert pickle.loads(pickle.dumps(one)) == one


def test_lambdas_on_one_line_differ():
    one, same, other = map(identify, (lambda p, c: "a" in c, lambda p, c: "a" in c, lambda p, c: 0))
    assert one == same != other


def test_what_it_writes_to_is_state_and_all_else_counts():
    client, inner = SimpleNamespace(model="judge-1", requests=0), Judge("a")
    banned, log, calls = ["x"], [], 0

    def count():
        nonlocal calls
        calls += 1

    def judge(prompt, completion):
        count()
        client.requests += 1
        log.append(calls)
        return client.model and completion in banned and inner(prompt, completion)

    seen = [identify(judge)]
    judge("", "x")
    assert identify(judge) == seen[0]
    for edit in (
        lambda: banned.append("y"),
        lambda: setattr(client, "model", "judge-2"),
        lambda: setattr(inner, "word", "b"),
    ):
        edit()
        assert identify(judge) not in seen
        seen.append(identify(judge))


def test_a_librarys_object_is_only_itself_even_once_it_is_dropped():
    lock = Lock()
    assert identify(capturing(lock)) == identify(capturing(lock))
    assert len({identify(capturing(Lock())) for _ in range(5)}) == 5


def test_cycles_end():
    loop, rubric = [], Rubric(None)
    loop.append(loop)
    rubric.word = detector = capturing((loop, rubric))
    assert identify(detector) == identify(detector)
