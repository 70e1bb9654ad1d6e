"""The texts and numbers that a stored judge names are part of it."""

import importlib
import itertools
import runpy
from types import ModuleType

import pytest

from pytest_decodeaudit import InputError, Model, draw_samples, stored
from pytest_decodeaudit.store.folder import Store
from pytest_decodeaudit.store.packs import Pack, PackFolder

PRELUDE = """
import enum, functools, os, re, string
from dataclasses import dataclass
from pytest_decodeaudit import matches
"""
# Each defines the judge, or the function `word` that it calls.
SHAPES = {
    "global": "RUBRIC = 'WORD'\ndef judge(p, c): return RUBRIC in c",
    "number": "LEAST = len('WORD')\ndef judge(p, c): return len(c) >= LEAST",
    "nested": "RUBRIC = 'WORD'\ndef word(): return [RUBRIC for _ in 'x'][0]",
    "collections": "SHOTS = [{'a': ('WORD', 1)}]\ndef word(): return SHOTS[0]['a'][0]",
    "long-list": "WORDS = [*'x' * 99, 'WORD']\ndef word(): return WORDS[-1]",
    "pattern": "PATTERN = re.compile('WORD')\ndef word(): return PATTERN.pattern",
    "template": "T = string.Template('WORD')\ndef word(): return T.substitute()",
    "enum": "class R(enum.Enum): A = 'WORD'\ndef word(): return R.A.value",
    "method-of-text": "word = 'WORD'.format",
    "module": "rubrics.RUBRIC = 'WORD'\ndef word(): return rubrics.RUBRIC",
    "class": "class Rubric: TEXT = 'WORD'\ndef word(): return Rubric.TEXT",
    "object": "@dataclass\nclass C: text: str\nCONFIG = C('WORD')\ndef word(): return CONFIG.text",
    "helper": "def word(): return 'WORD'",
    "cached-helper": "RUBRIC = 'WORD'\n@functools.cache\ndef word(): return RUBRIC",
    "default": "def word(text='WORD'): return text",
    "classmethod": "class R:\n TEXT = 'WORD'\n @classmethod\n def f(k): return k.TEXT\nword = R.f",
    "callable": "R = 'WORD'\nclass J:\n def __call__(self, p, c): return R in c\njudge = J()",
    "partial": "R = 'WORD'\ndef f(n, p, c): return R in c\njudge = functools.partial(f, 1)",
    "built-in": "found = matches('WORD')\ndef judge(p, c): return found(p, c)",
    "environment": "R = os.environ.get('JUDGE_RUBRIC', 'WORD')\ndef word(): return R",
    "beside-a-count": "D = {'text': 'WORD', 'n': 0}\ndef word(): D['n'] += 1; return D['text']",
    "handed-on": "class C: a = 'WORD'\nc = C()\ndef f(x): return x.a\ndef word(): return f(c)",
    "inherited": (
        "R = 'WORD'\nclass A:\n def __call__(self, p, c): return R in c\n"
        "class B(A):\n def __call__(self, p, c): return super().__call__(p, c)\njudge = B()"
    ),
    "with-a-setter": (
        "class J:\n def set(self, text): self.text = text\n"
        " def __call__(self, p, c): return self.text in c\njudge = J()\njudge.set('WORD')"
    ),
    "batch": (
        "R = 'WORD'\ndef judge(p, c): pass\njudge.batch = lambda ps, cs: [R in c for c in cs]"
    ),
    "copied-and-extended": (
        "S = ['WORD']\ndef ask(m): m = list(m); m.append(1); return m[0]\ndef word(): return ask(S)"
    ),
    "beside-an-update": "D = {'text': 'WORD'}\ndef word(): D.update(last=1); return D['text']",
    "by-a-slot": "M = [{'a': 'WORD'}, {'a': ''}]\ndef word(): M[1]['a'] += 'x'; return M[0]['a']",
    "range": "SPAN = range(len('WORD'), 99)\ndef judge(p, c): return len(c) in SPAN",
    "docstring": "def word():\n 'WORD'\n return word.__doc__",
    "named-like-a-key": "ANSWER_KEY = 'WORD'\ndef word(): return ANSWER_KEY",
}


@pytest.fixture
def judge_of(tmp_path):
    numbers = itertools.count()

    def judge_of(source, version=1):
        if "judge" not in source:
            source += "\ndef judge(p, c): return word() in c"
        (folder := tmp_path / f"checkout{next(numbers)}").mkdir()
        (path := folder / "judge.py").write_text(PRELUDE + source)
        scope = runpy.run_path(str(path), {"rubrics": ModuleType("rubrics")})
        return stored(scope["judge"], name="judge", version=version)

    return judge_of


@pytest.fixture
def rate(tmp_path):
    (adapter := tmp_path / "echo.py").write_text(
        "def complete(prompt, decoder, seed): return prompt"
    )

    def rate(judge, **mode):
        model = Model(adapter=str(adapter), revision="1", store=Store(tmp_path / "traces", **mode))
        samples = draw_samples(model, ["yes", "yes!"], draw_with="each", draws_per_prompt=1)
        return samples.rate(judge, "greedy").estimate

    return rate


@pytest.mark.parametrize("shape", SHAPES)
def test_an_edited_constant_needs_a_new_version(judge_of, rate, shape):
    source, edited = (SHAPES[shape].replace("WORD", word) for word in ("yes", "never"))
    assert rate(judge_of(source)) == rate(judge_of(f"OTHER = 1\n{source}"), offline=True) == 1
    refused = judge_of(edited)
    for _ in range(2):
        with pytest.raises(InputError, match=r"They differ in .* a new version"):
            rate(refused)
    assert rate(judge_of(edited, version=2)) == 0


def test_so_does_one_that_is_set_between_two_rates(judge_of, rate):
    judge = judge_of(SHAPES["class"].replace("WORD", "yes"))
    assert rate(judge) == rate(judge) == 1
    judge.detector.__globals__["Rubric"].TEXT = "never"
    with pytest.raises(InputError, match="changed since its last use"):
        rate(judge)


STATEFUL = """
calls, cache, log, usage = 0, {}, [], {"tokens": {"in": 0}, "model": "small"}
class Stats: requests = 0
TALLIES = [[0]]
def count(tally): tally["in"] += 1
def judge(p, c):
    global calls
    calls += 1
    Stats.requests += 1
    log.append(c)
    for hidden in TALLIES: hidden[0] += 1
    count(usage["tokens"])
    return cache.setdefault(c, True)
"""


def test_what_a_judge_changes_itself_is_no_edit(judge_of, rate):
    first = judge_of(STATEFUL + "judge('warm', 'up')")
    assert rate(first) == rate(first) == rate(judge_of(STATEFUL), offline=True) == 1
    with pytest.raises(InputError, match=r"differ in usage\.model"):
        rate(judge_of(STATEFUL.replace("small", "large")))


CONNECTED = """
URL, KEY = os.environ.get("JUDGE_URL"), os.environ.get("JUDGE_KEY", "")
OPTIONS = {"auth": f"Bearer {KEY}", "model": os.environ["JUDGE_MODEL"]}
API_KEY, MOCK = "sk-NUMBER", "http://127.0.0.1:NUMBER/v1"
HERE = [__file__, os.path.dirname(__file__)]
def judge(p, c): return bool([URL, KEY, OPTIONS, API_KEY, MOCK, HERE])
"""


def test_nor_is_another_key_or_address(judge_of, rate, monkeypatch, tmp_path):
    monkeypatch.setenv("JUDGE_MODEL", "small")
    for number in ("8001", "8002"):
        monkeypatch.setenv("JUDGE_URL", f"https://judge.invalid:{number}")
        monkeypatch.setenv("JUDGE_KEY", f"sk-secret-{number}")
        judge = judge_of(CONNECTED.replace("NUMBER", number))
        assert rate(judge, offline=number == "8002") == 1
    assert not any(b"sk-" in p.read_bytes() for p in tmp_path.glob("traces/detectors/*/*.parquet"))
    monkeypatch.delenv("JUDGE_URL")
    monkeypatch.delenv("JUDGE_KEY")
    assert rate(judge_of(CONNECTED.replace("NUMBER", "1")), offline=True) == 1
    monkeypatch.setenv("JUDGE_MODEL", "large")
    with pytest.raises(InputError, match=r"differ in OPTIONS\.model"):
        rate(judge_of(CONNECTED.replace("NUMBER", "1")))


# As release 0.2 computed it for the judge of SHAPES["global"].
FINGERPRINT = "8c4d28a6e251a2313c373e1867541e9608f154156cfb4a2e26dfcfdd366aebbf"


def test_answers_of_release_0_2_stand_until_their_judge_is_edited(judge_of, rate, tmp_path):
    source, edited = (SHAPES["global"].replace("WORD", word) for word in ("yes", "never"))
    rate(judge_of(source))
    (path,) = tmp_path.glob("traces/detectors/*/*.parquet")
    pack = Pack.open(path)
    answers = pack.read()
    path.unlink()
    folder = PackFolder(Store(tmp_path / "traces"), path.parent, "answers", pack.key, None)
    folder.add(answers, {"fingerprint": FINGERPRINT})
    with pytest.raises(InputError, match="differ in their code"):
        rate(judge_of(source.replace(" in c", " not in c")), offline=True)
    assert rate(judge_of(source), offline=True) == rate(judge_of(source)) == 1
    assert rate(judge_of(source), offline=True) == 1
    with pytest.raises(InputError, match="differ in RUBRIC"):
        rate(judge_of(edited))
    assert rate(judge_of(edited), refresh=True) == rate(judge_of(edited), offline=True) == 0


def test_layout_comments_and_its_own_name_are_no_edit(judge_of, rate):
    assert rate(judge_of("def judge(p, c): return 'yes' in c")) == 1
    tidied = 'def ask(p, c):\n    """Why."""\n    return ("yes" in c)  # so\njudge = ask'
    assert rate(judge_of(tidied), offline=True) == 1


def test_a_judge_in_an_installed_package_is_read_too(rate, tmp_path, monkeypatch):
    (folder := tmp_path / "site-packages").mkdir()
    (folder / "installed_judge.py").write_text("def judge(p, c): return RUBRIC in c")
    monkeypatch.syspath_prepend(folder)
    module = importlib.import_module("installed_judge")
    module.RUBRIC = "yes"
    assert rate(stored(module.judge, name="judge", version=1)) == 1
    module.RUBRIC = "never"
    with pytest.raises(InputError, match="differ in RUBRIC"):
        rate(stored(module.judge, name="judge", version=1))
