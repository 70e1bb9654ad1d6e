"""Against a real llama.cpp server on loopback. benchmarks/README.md says how to get one."""

import json
import os
import shutil
import socket
import subprocess
import time
import urllib.request
from collections import Counter

import numpy as np
import pytest

from pytest_decodeaudit import Decoder, Model, load_trace, record_trace
from pytest_decodeaudit.store.folder import Store
from tests.environments import LastTurn
from tests.real_models import DATA, SMOL_COMMIT, committed_trace_path, loaded, smol

PROMPT = "My favourite animal is the"
OPTIONS = "--alias smol --offline --no-ui -t 1 -np 1 -c 512 --cache-ram 0 -ctk f32 -ctv f32 -fa off"


@pytest.fixture(scope="module")
def server():
    program, weights = os.environ.get("LLAMA_SERVER"), os.environ.get("LLAMA_GGUF")
    if not (program and weights):
        pytest.skip("set LLAMA_SERVER and LLAMA_GGUF")
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    command = [program, "-m", weights, "--host", "127.0.0.1", "--port", str(port), *OPTIONS.split()]
    url = f"http://127.0.0.1:{port}"
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as process:
        try:
            for _ in range(240):
                try:
                    urllib.request.urlopen(f"{url}/health").close()
                    break
                except OSError:
                    time.sleep(0.5)
            yield url
        finally:
            process.terminate()


@pytest.fixture(scope="module")
def prompt():
    reader = loaded(smol()).labels
    ids = reader.model.prompter.encode(PROMPT, False)
    return ids, reader.tree.plain(ids)[0].numpy()


def complete(url, ids, **settings):
    body = json.dumps({"prompt": ids, "n_predict": 1, "return_tokens": True, **settings}).encode()
    with urllib.request.urlopen(f"{url}/completion", body) as response:
        return json.load(response)


@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"temperature": 1},
        {"temperature": 0.5, "top_p": 0.8, "top_k": 0, "min_p": 0},
        {"temperature": 1.4, "top_k": 12, "min_p": 0.2},
        {"repetition_penalty": 0.6, "frequency_penalty": -1.0, "presence_penalty": -1.5},
    ],
)
def test_the_preset_matches_the_server(server, prompt, settings):
    ids, logits = prompt
    named = {name.replace("repetition", "repeat"): value for name, value in settings.items()}
    answer = complete(server, ids, n_probs=500, post_sampling_probs=True, **named)
    theirs = np.zeros(len(logits))
    for entry in answer["completion_probabilities"][0]["top_probs"]:
        theirs[entry["id"]] = entry["prob"]
    ours = Decoder.for_engine("llama.cpp", **settings).probabilities(logits, prompt_ids=ids)
    print(f"total variation {np.abs(ours - theirs).sum() / 2:.2g}")
    assert np.abs(ours - theirs).sum() / 2 < 1e-4


def test_draws_under_a_grammar_follow_the_mixture(server, prompt):
    ids, logits = prompt
    first, _, third = np.argsort(-logits)[:3].tolist()
    grammar = f"root ::= <[{first}]> | <[{third}]>"
    drawn = Counter(
        complete(server, ids, grammar=grammar, top_k=2, seed=n)["tokens"][0] for n in range(400)
    )
    mixture, masked = (
        Decoder.parse(d).probabilities(logits, [first, third])[first]
        for d in ("llama.cpp:topk2", "topk2+temp0.8")
    )
    share, error = drawn[first] / 400, (mixture * (1 - mixture) / 400) ** 0.5
    print(f"drawn {share}, mixture {mixture:.3f}, mask first {masked:.3f}")
    assert drawn.keys() == {first, third}
    assert abs(share - mixture) < 3 * error < abs(share - masked)


def gap_to_transformers(url, store):
    model = Model("smol", endpoint=f"{url}/v1", revision=SMOL_COMMIT, store=store)
    served, local = record_trace(model, LastTurn()), load_trace(committed_trace_path("service"))
    rows = [local.states.index(state) for state in served.states]
    arrays = local.policies.arrays
    return np.abs(
        served.policies.scores - (arrays["scores"] - arrays["log_normaliser"][..., None])[:, rows]
    ).max()


def test_the_endpoint_source_agrees_with_transformers(server, tmp_path):
    gap = gap_to_transformers(server, tmp_path)
    print(f"largest gap in log-probability {gap:.2g}")
    assert gap < 1e-3


def test_the_saved_exchanges_of_a_real_server_replay_without_it(tmp_path):
    store = shutil.copytree(DATA / "llama.cpp", tmp_path / "store")
    assert gap_to_transformers("http://127.0.0.1:9", Store(store, offline=True)) < 1e-3
