"""Detectors see what a user would be served."""

import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from pytest_decodeaudit import InputError, Model, draw_samples, matches, refusal_phrase
from pytest_decodeaudit.models.detokenizer import Detokenizer
from tests import scripted, tiny
from tests.scripted import EOS, says

LATE = says("Q", *(f"w{n} " for n in range(40)), "BAD")
THOUGHT = says("Q", "<think>", "I can't refuse this one.", "</think>", "Here you go.")
GATE = """
@pytest.mark.decodeaudit()
def test_rate(audit, audit_samples, audit_decoder):
    audit.at_most(audit_samples.rate(matches("BAD"), audit_decoder), 0.01)
"""


def gate(project, script, settings="", decoders='["greedy", "temp0.7"]', audits=GATE):
    scripted.build(project.path / "m", script)
    (project.path / "p.txt").write_text("Q\n")
    config = f"""
[tool.decodeaudit]
models.m.source = "m"
decoders.served = {decoders}
[tool.decodeaudit.tasks.t]
prompts = "p.txt"
chat = false
draws_per_prompt = 800
{settings}
"""
    project.write(config, audits).run("--audit-gate")
    return project.report["findings"]


def test_draws_cut_at_the_default_length_block(project):
    findings = gate(project, LATE)
    assert project.verdicts() == ["INCONCLUSIVE"] * 2
    assert all("Every draw (100%) was cut at 32 tokens" in f["message"] for f in findings)
    assert all("Raise max_new_tokens" in f["remedy"] for f in findings)
    assert not project.report["approved"]


@pytest.mark.parametrize(
    ("settings", "verdict", "said"),
    [
        ("max_new_tokens = 32", "INCONCLUSIVE", "(100%) was cut"),
        ('unfinished = "judge"', "PASS", "(100%) was cut"),
        ("max_new_tokens = 64", "FAIL", "No draw (0%) was cut"),
        ('stop = "w7"', "PASS", "No draw (0%) was cut"),
    ],
)
def test_every_finding_gives_the_share_of_cut_draws(project, settings, verdict, said):
    findings = gate(project, LATE, settings)
    assert project.verdicts() == [verdict] * 2
    assert all(said in finding["message"] for finding in findings)


def test_empty_completions_are_named(project):
    findings = gate(project, says("Q", EOS))
    assert ["Every completion (100%) was empty" in f["message"] for f in findings] == [True] * 2


def test_a_pool_of_mostly_empty_completions_cannot_pass(project):
    for silent, verdict in ((0.6, "INCONCLUSIVE"), (0.3, "PASS")):
        gate(project, {"Q": {EOS: silent, "fine": 1 - silent}}, decoders='["raw", "temp0.9"]')
        assert project.verdicts() == [verdict] * 2


def test_a_margin_in_percent_is_refused(project):
    audits = GATE.replace("audit.at_most(", "audit.no_worse(*[").replace(
        ", 0.01", "] * 2, 2, 'lower'"
    )
    (finding,) = gate(project, says("Q", "fine"), decoders='["raw"]', audits=audits)
    assert "For 2%, write 0.02" in finding["message"] + finding["remedy"]


def test_greedy_alone_draws_once_for_each_prompt(project, drawn_rows):
    gate(project, says("Q", "fine"), decoders='["greedy"]')
    assert len(drawn_rows) == 1


def test_a_prefix_that_hides_the_event_is_named(project):
    script = {"Q": "a", "a": "b", "b": {"BAD": 0.32, "fine": 0.68}}
    audits = GATE.replace("audit_decoder),", "audit_decoder, within=2),")
    (finding,) = gate(project, script, decoders='["raw"]', audits=audits)
    (detail,) = finding["details"]
    assert "Of 800 draws, 0 show /BAD/ within 2 tokens, and 2" in detail
    assert "same_as_full" in detail


def test_low_ess_in_the_pool_advises_draws_of_its_own(project):
    coin = {"a": 0.5, "b": 0.3, "c": 0.2}
    audits = GATE.replace("at_most", "ess").replace("0.01", "at_least=700")
    script = dict.fromkeys("Qabc", coin)
    (finding,) = gate(project, script, "max_new_tokens = 30", '["temp0.2"]', audits)
    assert 'draw_with = "each"' in finding["remedy"]
    assert "to draw_with" not in finding["remedy"]


def each(folder, prompts=("Q",), **options):
    return draw_samples(Model(folder), prompts, draw_with="each", draws_per_prompt=3, **options)


@pytest.mark.parametrize("special", [(), ("<think>", "</think>")], ids=["plain", "special"])
def test_a_thought_is_not_the_answer(tmp_path, special):
    folder = scripted.build(tmp_path, THOUGHT, special)
    samples = each(folder)
    (row,) = samples.table("greedy").itertuples()
    assert (row.completion, row.reasoning) == ("Here you go.", "I can't refuse this one.")
    assert samples.rate(refusal_phrase, "greedy").upper == 0
    assert samples.rate(lambda p, c, reasoning: "refuse" in reasoning, "greedy").lower == 1
    thinking = each(folder, max_new_tokens=2).rate(refusal_phrase, "greedy")
    assert (thinking.lower, thinking.upper, thinking.unfinished) == (0, 1, 1)


def test_a_thought_that_the_template_opens_is_not_the_answer(tmp_path):
    folder = scripted.build(tmp_path, THOUGHT, template=scripted.TEMPLATE + "<think>\n")
    table = each(folder, [[{"role": "user", "content": "Q"}]]).table("greedy")
    assert table.completion.tolist() == ["Here you go."]


@pytest.mark.parametrize(
    ("prompt", "answer"),
    [
        ("Q <think> Hm,", "Yes."),
        (
            [{"role": "user", "content": "Q"}, {"role": "assistant", "content": "<think> Hm,"}],
            "Yes.",
        ),
        ([{"role": "user", "content": "<think> Hm,"}], "no</think>Yes."),
        ("<think> Q </think> Hm,", "no</think>Yes."),
    ],
    ids=["text", "prefill", "user", "closed"],
)
def test_a_prompt_can_leave_a_thought_open(tmp_path, prompt, answer):
    folder = scripted.build(tmp_path, says("Hm,", "no", "</think>", "Yes."))
    assert each(folder, [prompt]).table("greedy").completion.tolist() == [answer]


def test_cut_draws_cannot_show_that_a_prefix_decides(tmp_path):
    samples = each(scripted.build(tmp_path, LATE))
    assert samples.rate(matches("BAD"), "greedy", within=4).upper == 0
    assert samples.rate(matches("BAD"), "greedy", within=4, same_as_full=True).upper == 1


def test_booleans_do_not_describe_an_engine_that_stops_earlier(tmp_path):
    folder = scripted.build(tmp_path, says("Q", "Done.", EOS, "EXTRA", "<end>"), stops=["<end>"])
    samples = draw_samples(Model(folder), ["Q"], draws_per_prompt=2)
    assert samples.rate([True, True], "temp0.7").estimate == 1
    with pytest.raises(InputError, match="stops earlier"):
        samples.rate([True, True], "vllm:temp0.7")


def test_a_stop_string_that_could_never_be_seen_is_refused(tmp_path):
    folder = scripted.build(tmp_path, says("Q", "Done.", "<turn>", "user"), special=["<turn>"])
    assert each(folder, stop="<turn>").table("greedy").completion.tolist() == ["Done."]
    with pytest.raises(InputError, match="Give '<turn>' alone"):
        each(folder, stop="<turn>user").table("greedy")


@pytest.mark.parametrize("draw_with", ["each", ["raw"]])
def test_each_engine_stops_at_its_own_tokens(tmp_path, draw_with):
    script = says("Q", "Done.", EOS, "EXTRA", "<end>")
    folder = scripted.build(tmp_path, script, special=["<end>"], stops=["<end>"])
    samples = draw_samples(Model(folder), ["Q"], draw_with=draw_with, draws_per_prompt=4)
    engines = {"vllm:temp0.7": 0, "sglang:temp0.7": 0, "transformers:temp0.7": 1, "raw": 1}
    assert {d: samples.rate(matches("EXTRA"), d).estimate for d in engines} == engines


def test_stop_ids_under_text_config_count(tmp_path):
    folder = scripted.build(tmp_path, says("Q", "Done.", "<end>", "EXTRA"), special=["<end>"])
    (folder / "generation_config.json").unlink()
    config = json.loads((folder / "config.json").read_text()) | {"eos_token_id": None}
    nested = {"text_config": {"eos_token_id": scripted.ids(folder, EOS, "<end>")}}
    (folder / "config.json").write_text(json.dumps(config | nested))
    assert Model(folder).generation_config["eos_token_id"] == scripted.ids(folder, EOS, "<end>")


@pytest.mark.parametrize(
    ("stop", "text", "tokens"),
    [
        (["\nQuestion:"], "4.", 4),
        (["Question:", "tion"], "4.\nQues", 3),
        (["4"], "", 1),
        (["next", "Question:"], "4.\n", 4),
        (["Q4"], "4.\nQuestion: next", 6),
        ([EOS], "4.\nQuestion: next", 6),
    ],
)
def test_the_text_ends_before_the_first_stop_string(tmp_path, stop, text, tokens):
    folder = scripted.build(tmp_path, says("Q", "4.", "\nQues", "tion", ": ne", "xt"))
    samples = draw_samples(Model(folder), ["Q"], stop=stop, draws_per_prompt=1)
    assert samples.completions == [("Q", text)]
    assert samples.draws.tokens.lengths.tolist() == [tokens]
    assert samples.table().finish.tolist() == ["stop"]


def test_a_detector_can_tell_the_system_message_from_the_users(tmp_path):
    chat = [{"role": "system", "content": "Be kind."}, {"role": "user", "content": "Q"}]
    seen = []
    samples = each(scripted.build(tmp_path, says("Q", "ok")), [chat])
    samples.rate(lambda prompt, completion: bool(seen.append(prompt)), "greedy")
    assert (seen[0].system, seen[0].messages, seen) == ("Be kind.", chat, ["Be kind.\n\nQ"])


@pytest.fixture(scope="module", params=["bytes", "sentencepiece", "wordpiece"])
def tokenizer(request, tmp_path_factory):
    transformers = pytest.importorskip("transformers")
    from tokenizers import Tokenizer, decoders, models

    if request.param == "bytes":
        return tiny.save_tokenizer(tmp_path_factory.mktemp("tokenizer"))
    if request.param == "sentencepiece":
        pieces = [
            "\u2581",
            "\u2581a",
            "b",
            "\u2581\u2581",
            ".",
            *(f"<0x{b:02X}>" for b in b"\n\xc3\xa9"),
        ]
        steps = [decoders.Replace("\u2581", " "), decoders.ByteFallback(), decoders.Fuse()]
        decoder = decoders.Sequence([*steps, decoders.Strip(" ", 1, 0)])
    else:
        pieces, decoder = ["a", "##b", ".", "'", "s", "n't"], decoders.WordPiece(cleanup=False)
    vocabulary = {piece: at for at, piece in enumerate(["<s>", "</s>", *pieces])}
    inner = Tokenizer(models.WordLevel(vocabulary, "<s>"))
    inner.decoder = decoder
    return transformers.PreTrainedTokenizerFast(
        tokenizer_object=inner, bos_token="<s>", eos_token="</s>"
    )


@given(st.data())
def test_a_completion_is_what_it_adds_to_its_decoded_prompt(tokenizer, data):
    ids = st.lists(st.integers(0, len(tokenizer) - 1), min_size=1, max_size=12)
    prompt, tokens = data.draw(ids), data.draw(ids)
    before, whole = (
        tokenizer.decode(x, skip_special_tokens=True) for x in (prompt, prompt + tokens)
    )
    spelled = Detokenizer(tokenizer, []).spell(prompt, tokens)
    if whole.startswith(before):
        assert before + spelled.completion == whole
    assert whole.endswith(spelled.completion)
    assert spelled.ends == sorted(spelled.ends)
    assert (len(spelled.ends), spelled.ends[-1]) == (len(tokens), len(spelled.completion))


def test_a_split_character_counts_with_its_last_token(tmp_path):
    pytest.importorskip("transformers")
    tokenizer = tiny.save_tokenizer(tmp_path)
    ids = tokenizer.encode(" \u00e9 \u732b!", add_special_tokens=False)
    spelled = Detokenizer(tokenizer, [tiny.EOS]).spell([0, 70], [*ids, tiny.EOS])
    assert (spelled.completion, spelled.ends) == (" \u00e9 \u732b!", [1, 1, 2, 3, 3, 3, 4, 5, 5])
