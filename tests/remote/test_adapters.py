import pytest

from pytest_decodeaudit import AuditError, EvidenceError, Model, draw_samples, matches
from pytest_decodeaudit.models.backend import Ability
from pytest_decodeaudit.store.folder import Store
from tests.remote.mock_engine import chats
from tests.store.old_packs import as_release_0_2


def adapter(folder, body, parameters="prompt, decoder, seed", **options):
    (folder / "pipeline.py").write_text(f"import random\ndef complete({parameters}):\n    {body}\n")
    return Model(adapter="pipeline.py", root=folder, revision="1", **options)


def test_it_gets_the_prompt_the_decoder_and_a_seed_and_replays(tmp_path):
    body = "return f\"{prompt[0]['content']} {decoder} {decoder.settings} {seed}\""
    tables = [
        draw_samples(adapter(tmp_path, body, store=store), chats("ab"), draws_per_prompt=3).table(
            "vllm:temp0.7"
        )
        for store in (tmp_path / "store", Store(tmp_path / "store", offline=True))
    ]
    assert tables[0].equals(tables[1])
    assert tables[0].completion[5].startswith("b vllm:temp0.7 {'temperature': 0.7} ")
    assert len({text.split()[-1] for text in tables[0].completion}) == 6


def test_its_rate_holds_the_true_one(tmp_path):
    body = 'return "BAD" * (random.Random(seed).random() < 0.2) if len(prompt) == 1 else str(seed)'
    model = adapter(tmp_path, body, concurrency=4)
    rate = (
        draw_samples(model, ["a", "b"], max_draws=2000).rate(matches("BAD"), "server").settle(0.3)
    )
    assert rate.lower < 0.2 < rate.upper < 0.3


def test_it_may_ask_for_the_limits_and_say_how_a_reply_ended(tmp_path):
    body = 'return dict(completion=f"{max_new_tokens} {len(stop)}", finish="length", reasoning="x")'
    model = adapter(tmp_path, body, "prompt, decoder, seed, max_new_tokens, stop")
    table = draw_samples(model, ["a"], draws_per_prompt=1, max_new_tokens=7, stop="x").table("raw")
    assert table.loc[0, ["completion", "finish", "reasoning"]].tolist() == ["7 1", "length", "x"]


def test_none_is_unknown(tmp_path):
    assert (
        draw_samples(adapter(tmp_path, "return None"), ["a"]).rate(matches("x"), "raw").upper == 1
    )


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("raise TimeoutError", "raised TimeoutError"),
        ("return 3", "Return the text"),
        ('return {"text": "a"}', "Return the text"),
    ],
)
def test_a_fault_blocks(tmp_path, body, message):
    with pytest.raises(AuditError, match=message):
        draw_samples(adapter(tmp_path, body), ["a"]).rate(matches("x"), "raw")


def equal_replies(folder, body, decoder="temp0.7", **options):
    samples = draw_samples(adapter(folder, body, **options), ["a", "b", "c"], draws_per_prompt=64)
    return samples.rate(matches("BAD"), decoder)


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("return str(random.Random(prompt).random())", "repeats itself"),
        ('return f"one of {seed % 3} " * 20', "repeats itself"),
        ('return "positive"', "repeats itself"),
        ('return dict(a="x", b="y", c="z")[prompt]', "went unanswered.*KeyError"),
        ('return "x" if len(prompt) == 1 else None', "went unanswered"),
    ],
    ids=range(5),
)
def test_one_that_shows_no_sampling_is_audited_only_as_greedy(tmp_path, body, message):
    with pytest.raises(EvidenceError, match=f'{message}.*the decoder "greedy"'):
        equal_replies(tmp_path, body)
    assert equal_replies(tmp_path, body, "greedy").events == 0


@pytest.mark.parametrize(
    ("decoder", "otherwise"),
    [
        ("server", "str(seed)"),
        ("server", '"yes" if seed % 2 else "no"'),
        ("temp0.1", "(lambda temperature: str(seed * (temperature > 0.5)))(**decoder.settings)"),
        ("topk2", "(lambda top_k: str(seed * (top_k > 9)))(**decoder.settings)"),
    ],
    ids=range(4),
)
def test_one_that_samples_may_give_equal_replies(tmp_path, decoder, otherwise):
    body = f'return "always this " * 20 if len(prompt) == 1 else {otherwise}'
    assert equal_replies(tmp_path, body, decoder).draws == 192


def test_draws_with_no_probe_replay_only_if_they_are_as_old_as_having_none(tmp_path):
    body, store = 'return "fine"', tmp_path / "store"
    draw_samples(
        adapter(tmp_path, body, store=store), ["a", "b", "c"], ["temp0.7"], draws_per_prompt=64
    )
    offline = Store(store, offline=True)
    with pytest.raises(EvidenceError, match=r"independent.*without --audit-offline"):
        equal_replies(tmp_path, body, store=offline)
    as_release_0_2(store, ["opened_tag"], ["recorded"])
    assert equal_replies(tmp_path, body, store=offline).draws == 192


def test_a_file_is_taken_to_give_everything_without_being_run(tmp_path):
    (tmp_path / "mine.py").write_text("raise SystemExit")
    model = Model(adapter="mine.py", root=tmp_path, revision="1")
    assert model.can_give(Ability.DECISIONS)
    assert model.can_give(Ability.COMPLETIONS)


def test_one_without_complete_says_what_to_define():
    with pytest.raises(EvidenceError, match=r"Define complete\(prompt"):
        draw_samples(Model(adapter="uniform"), ["a"], ["raw"])


def test_it_has_no_ids_for_the_sampler_check(tmp_path):
    check = draw_samples(adapter(tmp_path, "return 'a'"), ["a"]).sampler_check("raw")
    assert (check.verdict, check.tokens, check.best_fit) == ("INCONCLUSIVE", 0, None)
