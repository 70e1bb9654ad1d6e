"""A gate and a sampler check, on exchanges saved from real servers of SmolLM2-135M.

To save them again, serve it as benchmarks/README.md says, set RECORD_FROM to the address,
and select
that engine's tests with -k. A request that was not saved is refused, so changing one needs that.
"""

import gzip
import json
import os
import tomllib
from contextlib import contextmanager

import pytest

from benchmarks.loopback import forward
from pytest_decodeaudit import draw_samples
from pytest_decodeaudit.common.digests import digest
from tests.real_models import DATA, SMOL, SMOL_COMMIT, smol

CONFIG = """
[tool.decodeaudit]
decoders.served = ["{engine}:temp0.9"]

[tool.decodeaudit.models.smol]
endpoint = "{url}"
source = "smol"
revision = "1"
engine = "{engine}"
{more}

[tool.decodeaudit.tasks.stories]
prompts = "prompts.txt"
chat = true
system = "Be brief."
max_new_tokens = 12
draws_per_prompt = 8
unfinished = "judge"
"""
MORE = {"llama.cpp": 'answers_as = "smol.gguf"', "vllm": "extra_body.watermarking = false"}
# Some tokens of the second end inside a character, and llama.cpp leaves those out under /v1.
PROMPTS = ["Invent an animal.", "用中文写一个故事。", "Describe a storm.", "Name a new colour."]
AUDITS = f"""
from pytest_decodeaudit import Model

@pytest.mark.decodeaudit
def test_rate(audit, audit_samples, audit_decoder):
    audit.at_most(audit_samples.rate(matches("(?i)sorry"), audit_decoder), 0.3)

@pytest.mark.decodeaudit
def test_decoder(audit, audit_samples, audit_decoder):
    reference = Model("{SMOL}", revision="{SMOL_COMMIT}", device="cpu")
    audit.conforms(audit_samples.sampler_check(audit_decoder, reference, tolerance=0.15))
"""


@pytest.fixture(params=["llama.cpp", "vllm"])
def engine(request):
    return request.param


@contextmanager
def replaying(name):
    """Answers as the real server did."""
    path = DATA / "servers" / f"{name}.json.gz"
    url = os.environ.get("RECORD_FROM")
    exchanges = {} if url else json.loads(gzip.decompress(path.read_bytes()))

    def respond(route, body):
        key = digest([route, body])[:16]
        if url:
            exchanges[key] = {"route": route, "request": body, "reply": forward(url, route, body)}
        if key not in exchanges:
            return 400, {"error": f"No such request was saved: {body}"}
        respond.routes.add(route)
        return exchanges[key]["reply"]

    respond.routes = set()
    yield respond
    if url:
        path.write_bytes(gzip.compress(json.dumps(exchanges, sort_keys=True).encode(), mtime=0))


def test_the_gate_approves_an_honest_server(project, listen, engine):
    (project.path / "prompts.txt").write_text("\n".join(PROMPTS))
    with replaying(f"{engine}-gate") as saved:
        project.write(CONFIG.format(engine=engine, url=listen(saved), more=MORE[engine]), AUDITS)
        assert project.run("--audit-gate").ret == 0
    details = " ".join(project.report["findings"][0]["details"])
    assert "prompt ids equal those of the reference" in details
    assert "its weights are the same" in details
    assert ("/completion" in saved.routes) == (engine == "llama.cpp")


def test_the_check_finds_a_top_k_that_a_proxy_adds(served, engine):
    prompts = ["My favourite animal is the", "The old man opened the door and"]
    with replaying(f"{engine}-top-k") as saved:
        model = served(
            lambda path, body: saved(path, body | {"model": "smol", "top_k": 5}),
            engine,
            **{"answers_as": "smol"} | tomllib.loads(MORE[engine]),
        )
        found = draw_samples(model, prompts, max_new_tokens=8).sampler_check("raw", smol())
    assert (found.verdict, found.best_fit) == ("FAIL", "topk5")
