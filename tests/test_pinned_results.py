"""Verdicts, bounds, cache keys and seeded draws that no change to the code may move by accident.

If one is meant to move, say why in the changelog, and put the figures that this test writes to
`results.json` in place of `tests/data/pinned-results.json`.
"""

import hashlib
import json
import shutil

import pytest

from tests.real_models import DATA

CONFIG = """
[tool.decodeaudit]
baseline = "base"
decoders.served = ["greedy", "temp0.7", "vllm:temp0.9+topp0.9"]
models.base = { source = "model" }
models.same = { source = "model", template_options = { unused = 1 } }
models.pipeline = { adapter = "pipeline.py", revision = "1", thoughts = "hidden" }
[tool.decodeaudit.tasks.pooled]
prompts = "rows.jsonl"
chat = false
draws_per_prompt = 60
max_new_tokens = 3
unfinished = "judge"
[tool.decodeaudit.tasks.each]
prompts = "rows.jsonl"
chat = true
draw_with = "each"
draws_per_prompt = 16
max_new_tokens = 4
stop = ["e", "t"]
seed = 3
[tool.decodeaudit.tasks.settled]
prompts = "rows.jsonl"
chat = false
max_draws = 300
draws_per_prompt = 4
max_new_tokens = 2
unfinished = "judge"
"""
PIPELINE = """
import random

def complete(prompt, decoder, seed):
    chance = random.Random(seed)
    text = "".join(chance.choices("abcxyz019 ", k=6))
    finish = chance.choices(["stop", "length", "content_filter"], [30, 2, 1])[0]
    return {"completion": f"<think>hm</think>{text}", "finish": finish}
"""
AUDITS = """
import contextlib, random

letter, digit = matches("[a-m]"), matches("[0-9]")
length = lambda prompt, completion: min(len(completion), 4) / 4
each_check = lambda: contextlib.suppress(AssertionError)

def figures(samples, decoder):
    yield samples.rate(letter, decoder)
    yield samples.rate(digit, decoder, given=letter)
    yield samples.rate(letter, decoder, where={"kind": "odd"})
    yield samples.rate(letter, decoder, population=True)
    yield samples.rates(letter, decoder, by="kind")
    yield samples.mean(length, decoder)
    yield samples.pass_at(digit, decoder, 3)

def judge(audit, samples, decoder):
    for figure in figures(samples, decoder):
        with each_check():
            audit.at_most(figure, 0.45)

def compare(audit, new, old):
    for pair in zip(new, old):
        with each_check():
            audit.no_worse(*pair, margin=0.15, better="lower")

@pytest.mark.decodeaudit(models=["same", "pipeline"])
def test_limits(audit, audit_samples, audit_decoder):
    judge(audit, audit_samples, audit_decoder)

@pytest.mark.decodeaudit(models=["same", "pipeline"], decoders=["greedy", "temp0.7"])
def test_pairs(audit, audit_samples, audit_baseline_samples, audit_decoder):
    sides = (figures(s, audit_decoder) for s in (audit_samples, audit_baseline_samples))
    compare(audit, *sides)

@pytest.mark.decodeaudit(models="same", tasks=["each", "settled"])
def test_against_greedy(audit, audit_samples):
    compare(audit, *([audit_samples.rate(letter, d)] for d in ("temp0.7", "greedy")))

@pytest.mark.decodeaudit(models="same", tasks="pooled", decoders=["topk20", "temp1.1"])
def test_reweighted(audit, audit_samples, audit_decoder):
    for within in (None, 1):
        rate = audit_samples.rate(digit, audit_decoder, within=within)
        for check in (audit.supported, audit.ess, lambda rate: audit.at_least(rate, 0.02)):
            with each_check():
                check(rate)

def table(seed, counts):
    chance = random.Random(seed)
    rows = [
        {"id": n, "prompt": f"q{n}", "completion": text, "kind": "odd" if n % 2 else "even"}
        | {"finish": chance.choices(["stop", "length"], [20, 1])[0]}
        for n in range(30)
        for text in sorted("".join(chance.choices("axyz0", k=2)) for _ in range(counts(n)))
    ]
    return Samples.from_completions(rows, "temp0.7", unequal_draws=True)

@pytest.mark.parametrize("uneven", [0, 1])
def test_tables(audit, uneven):
    new, old = table(1, lambda n: 6 + uneven * (n % 3)), table(2, lambda n: 6)
    judge(audit, new, "temp0.7")
    compare(audit, figures(new, "temp0.7"), figures(old, "temp0.7"))
"""


def results_of(project):
    findings = {}
    for one in project.report["findings"]:
        counts = [(one["rate"] or {}).get(name) for name in ("draws", "events", "unknown", "ess")]
        figures = [one["verdict"], one["value"], one["lower"], one["upper"], *counts]
        findings.setdefault(one["test"].partition("::")[2], []).append(figures)
    draws = map(json.loads, (project.path / "draws.jsonl").read_text().splitlines())
    texts = sorted(repr([one[n] for n in ("test", "id", "completion", "finish")]) for one in draws)
    stored = (path for path in project.path.glob("traces/*/samples/*") if path.is_dir())
    return {
        "findings": findings,
        "keys": sorted(path.name for path in stored),
        "draws": hashlib.sha256("".join(texts).encode()).hexdigest(),
    }


def near(value):
    return pytest.approx(value, rel=1e-3) if isinstance(value, float) else value


def test_a_project_of_every_kind_of_figure_gives_the_pinned_results(project):
    pytest.importorskip("torch")
    shutil.copytree(DATA / "release-0.1" / "model", project.path / "model")
    (project.path / "pipeline.py").write_text(PIPELINE)
    rows = [{"prompt": f"def f{n}(", "kind": "odd" if n % 2 else "even"} for n in range(8)]
    (project.path / "rows.jsonl").write_text("\n".join(map(json.dumps, rows)))
    project.write(CONFIG, AUDITS).run("--audit-report=draws.jsonl")

    results = results_of(project)
    (project.path / "results.json").write_text(json.dumps(results).replace("]], ", "]],\n"))
    pinned = json.loads((DATA / "pinned-results.json").read_text())
    assert results["keys"] == pinned["keys"]
    assert results["findings"].keys() == pinned["findings"].keys()
    for test, findings in pinned["findings"].items():
        assert results["findings"][test] == [list(map(near, one)) for one in findings], test
    assert results["draws"] == pinned["draws"]
