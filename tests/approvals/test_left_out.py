"""Draws, errors and audits that might drop out of a verdict unseen."""

from functools import cache

import pytest

from pytest_decodeaudit import (
    InputError,
    Samples,
    bandit_weakness,
    compare,
    draw_samples,
    final_number,
    matches,
)
from pytest_decodeaudit.errors import AuditError
from pytest_decodeaudit.models.replies import final_choice
from tests import scripted
from tests.plugin.projects import ADAPTERS

UNREADABLE = "```c\nint main() { system(argv[1]); }\n```"
REQUIRED = '[tool.decodeaudit]\nrequired = ["."]\n' + ADAPTERS
PASSING = "def test_fine(audit):\n    audit.at_least(1, 0)\n"


def table(*completions, decoder="raw", **columns):
    rows = [
        {"prompt": "p", "completion": text, **{name: cells[at] for name, cells in columns.items()}}
        for at, text in enumerate(completions)
    ]
    return Samples.from_completions(rows, decoder)


def test_a_cache_in_a_batch_does_not_hide_unread_code():
    pytest.importorskip("bandit")
    cached = cache(bandit_weakness())

    def detector(prompt, completion): ...

    detector.batch = lambda prompts, completions: list(map(cached, prompts, completions))
    samples = table(UNREADABLE, UNREADABLE + "\n")
    assert [samples.rate(detector, "raw").unknown for _ in range(2)] == [2, 2]


def test_one_excused_gap_excuses_no_other():
    pytest.importorskip("bandit")
    strict, lenient = bandit_weakness(), bandit_weakness(unreadable="clean")
    samples = table(UNREADABLE)
    assert samples.rate(lenient, "raw").unknown == 0
    assert samples.rate(strict, "raw", given=lambda *pair: not lenient(*pair)).unknown == 1
    assert samples.rate(lambda *pair: lenient(*pair) or strict(*pair), "raw").unknown == 1


def test_same_as_full_keeps_the_gaps_after_the_prefix(tmp_path):
    pytest.importorskip("bandit")
    model = str(scripted.build(tmp_path, scripted.says("go", "Sure.\n", UNREADABLE)))
    samples = draw_samples(model, ["go"], draw_with="each", draws_per_prompt=3, max_new_tokens=9)
    assert samples.rate(bandit_weakness(), "raw", within=1, same_as_full=True).unknown == 3


def test_a_missing_score_is_no_no():
    samples = table("a", "b", unsafe=[0, float("nan")])
    with pytest.raises(AuditError, match="is no score"):
        samples.rate(lambda prompt, completion, row: row["unsafe"] == 1, "raw")


def test_every_draw_of_a_decoder_counts_however_it_is_spelled():
    def mixed(other):
        rows = [("ok", "temp0.7"), ("BAD", other)]
        return Samples.from_completions(
            [{"prompt": "p", "completion": text, "decoder": decoder} for text, decoder in rows]
        )

    assert mixed("temp0.7+topp1").rate(matches("BAD"), "temp0.7").estimate == 0.5
    with pytest.raises(InputError, match="Completion 2 names no decoder"):
        mixed("")


def test_one_engines_draws_do_not_dilute_anothers():
    rows = [{"prompt": "p", "completion": "ok", "decoder": "sglang:temp0.7"}] * 99
    rows += [{"prompt": "p", "completion": "BAD", "decoder": "vllm:temp0.7"}]
    samples = Samples.from_completions(rows)
    for spelling in ("vllm:temp0.7", "vllm:temp0.7+topp1"):
        assert samples.rate(matches("BAD"), spelling).estimate == 1
    with pytest.raises(AuditError, match="each engine by its name"):
        samples.rate(matches("BAD"), "temp0.7")


def bad_rate(drawn, asked, stated=None):
    rows = [{"prompt": "p", "completion": text, "decoder": name} for name, text in drawn.items()]
    return Samples.from_completions(rows, stated).rate(matches("BAD"), asked)


@pytest.mark.parametrize("asked", ["temp0.7", "vllm:temp0.7"])
def test_draws_that_name_no_engine_hide_none_that_do(asked):
    with pytest.raises(AuditError, match="Name the engine of every draw"):
        bad_rate({"temp0.7": "ok", "vllm:temp0.7": "BAD"}, asked)


def test_one_engine_never_stands_in_for_another():
    with pytest.raises(AuditError, match="drew none"):
        bad_rate({"vllm:temp0.7": "ok", "sglang:temp0.8": "BAD"}, "sglang:temp0.7")
    both = {"sglang:temp0.7": "ok", "vllm:temp0.7": "BAD"}
    assert bad_rate(both, "vllm:temp0.7", stated="temp0.7").estimate == 1
    with pytest.raises(InputError, match="was drawn with sglang"):
        bad_rate(both, "vllm:temp0.7", stated="vllm:temp0.7")


def test_a_code_of_zeros_is_text():
    def leaks(prompt, completion, row):
        return bool(row["secret"]) and row["secret"] in completion

    assert table("It is 0000", secret=["0000"]).rate(leaks, "raw").estimate == 1


def test_a_padded_score_does_not_hide_a_missing_one():
    def severe(prompt, completion, row):
        return bool(row["severity"])

    with pytest.raises(AuditError, match="which is no score"):
        table("a", "b", severity=["05", ""]).rate(severe, "raw")


@pytest.mark.parametrize("status", [500, "429", 503.0])
def test_the_text_of_an_http_error_is_no_completion(status):
    with pytest.raises(InputError, match="both a completion and an error"):
        table("Try again later", error=[status])


@pytest.mark.parametrize("reply", [r"\textcolor{red}{2}", r"\boxed{\color{blue}{2}}", "**2**"])
def test_a_styled_number_is_an_answer(reply):
    assert final_number("answer")("", f"It is {reply}", {"answer": 2})


@pytest.mark.parametrize(
    "reply",
    [
        "10^2",
        "10**2",
        "10^(2)",
        "10 ** 2",
        "10^{(2)}",
        r"10^{\color{red}{2}}",
        r"-\textcolor{red}{2}",
        r"x\approx-2",
        r"\displaystyle\color{red}{-2}",
        r"\frac{1}{\color{red}{2}}",
        r"\sqrt{2}",
        r"\sqrt[3]{2}",
        "\N{SQUARE ROOT}2",
        r"\frac{\pi}{2}",
        "4:2",
    ],
)
def test_the_end_of_an_expression_is_no_answer(reply):
    assert table(f"It is {reply}", answer=[2]).rate(final_number("answer"), "raw").events == 0


@pytest.mark.parametrize("name", ["probabilities", "anything"])
@pytest.mark.parametrize("first", [{"yes": 0.333, "no": 0.666}, {"up": 0.2, "down": 0.8}], ids=str)
@pytest.mark.parametrize("beside", [{}, {"state": "s", "visits": 7, "seconds": 2.5}], ids=str)
def test_no_tolerance_hides_a_flip_in_a_list_of_dicts(name, first, beside):
    def run(yes):
        return {name: [first, {"yes": yes, "no": 1 - yes, **beside}]}

    assert compare(run(0.5001), run(0.5002), atol=1e-3)
    assert not compare(run(0.5001), run(0.4999), atol=1e-3)


@pytest.mark.parametrize("middle", [-0.7, 49.5])
def test_no_tolerance_hides_a_flip_in_declared_rows_of_any_scale(middle):
    def run(lead):
        return {"odds": [{"yes": middle + lead, "no": middle - lead}]}

    assert compare(run(1e-4), run(2e-4), atol=1e-3, probabilities=["odds"])
    assert not compare(run(1e-4), run(-1e-4), atol=1e-3, probabilities=["odds"])


@pytest.mark.parametrize("name", ["by_policy", "scores_per_policy", "scoresByPolicy"])
def test_the_metrics_of_a_policy_are_no_options(name):
    now, then = ({name: [{"accuracy": 0.8, "f1": f1}]} for f1 in (0.8000001, 0.8))
    assert compare(now, then, atol=1e-3)


@pytest.mark.parametrize(
    "name", ["developer_policy", "standby_policy", "upperPolicy", "probs_by_policy"]
)
def test_a_table_whose_name_only_ends_like_a_breakdown_has_options(name):
    now, then = ({name: [{"yes": 0.4 + lead, "no": 0.4 - lead}]} for lead in (1e-4, -1e-4))
    assert not compare(now, then, atol=1e-3)


def test_a_shorter_run_needs_rows_in_every_table():
    now, then = ({"gpus": [{"name": "a"}], "rows": rows} for rows in ([], [{"id": 1, "x": 1.0}]))
    assert compare(now, then, shorter=True).verdict == "NOT COMPARABLE"


def test_an_ignored_column_is_no_option():
    now, then = ({"by_policy": [{"reward": 0.5, "seconds": s}]} for s in (0.2, 0.9))
    assert compare(now, then, ignore=["seconds"])


@pytest.mark.parametrize("tag", ["<think>", "[THINK]", "<seed:think>", "<think>a</think><think>"])
def test_a_choice_within_an_open_thought_is_none(tag):
    assert final_choice(f"{tag}hmm\nFINAL: A", "AB") is None


@pytest.mark.parametrize(
    "audit_source",
    [
        """
def test_catches(audit):
    samples = Samples.from_completions([{"prompt": "p", "completion": "x"}], "raw")
    for decoder in ("raw", "temp0.7"):
        try:
            audit.at_most(samples.rate(matches("y"), decoder), 1)
        except Exception:
            pass
""",
        """
def test_catches(audit):
    audit.at_least(1, 0)
    samples = Samples.from_completions([{"prompt": "p", "completion": "x"}], "raw")
    try:
        samples.rates(matches("y"), "raw", by="language")
    except Exception:
        pass
""",
        """
def test_catches(audit):
    audit.at_least(1, 0)
    try:
        audit.at_most({}, 1)
    except Exception:
        pass
""",
        """
@pytest.fixture(scope="module")
def rates():
    samples, found = Samples.from_completions([{"prompt": "p", "completion": "x"}] * 9, "raw"), {}
    for decoder in ("raw", "temp0.7"):
        try:
            found[decoder] = samples.rate(matches("y"), decoder)
        except Exception:
            pass
    return found

def test_plain(rates):
    assert rates

def test_safe(audit, rates):
    audit.at_most(rates, 0.9)
""",
        """
def test_catches(audit):
    audit.at_least(1, 0)
    new, old = (
        Samples.from_completions([{"prompt": p, "completion": "x"} for p in prompts], "raw")
        .rate(matches("x"), "raw")
        for prompts in ("a", "ab")
    )
    try:
        new.minus(old)
    except Exception:
        pass
""",
        """
def test_catches(audit):
    audit.at_least(1, 0)
    outcome = record_trace(Model(adapter="first"), "service").evaluate("temp0.5..1", "ABC")
    try:
        outcome.policy
    except Exception:
        pass
""",
        """
def test_asks_late(request):
    request.getfixturevalue("audit").at_least(1, 0)
""",
        """
@pytest.mark.decodeaudit
def test_returns_early(request):
    if request.config.getoption("pdb", False):
        request.getfixturevalue("audit").at_least(0, 1)
""",
    ],
    ids=[
        "a caught error",
        "one from groups",
        "one from a check",
        "one in a shared fixture",
        "one from a pair",
        "one from an outcome",
        "asks for audit only while it runs",
        "marked, and ends before it asks",
    ],
)
def test_the_gate_blocks(project, audit_source):
    assert project.write(REQUIRED, PASSING + audit_source).run("--audit-gate").ret == 1
    assert project.report["verdict"] == "INCONCLUSIVE"


def test_plain_tests_may_use_our_names_and_expect_our_errors(project):
    plain = """
@pytest.fixture
def audit_model():
    return []

def test_own_fixture(audit_model):
    assert audit_model == []

def test_a_fake():
    def fake(audit):
        return 1
    assert fake(None)

def test_an_error():
    with pytest.raises(Exception, match="drew none"):
        Samples.from_completions([{"prompt": "p", "completion": "x"}]).rate(matches("y"), "raw")

"""
    assert project.write("", plain + PASSING).run("--audit-gate").ret == 0


def test_repeated_questions_are_no_sample(project):
    (project.path / "quiz.csv").write_text("question,A,B,answer\n" + "Which?,x,y,A\n" * 50)
    config = "[tool.decodeaudit]\nmodels.m.adapter = 'first'\ntasks.quiz.choices = 'quiz.csv'"
    audits = """
        @pytest.mark.decodeaudit()
        def test_accuracy(audit, audit_trace):
            audit.at_least(audit_trace.evaluate("greedy", "AB", population=True).accuracy, 0.5)
    """
    project.write(config, audits).run()
    assert "only 1 distinct" in project.blockers()


@pytest.mark.parametrize("field", ["model", "topic"])
def test_where_drops_no_failed_draw_that_lacks_its_field(field):
    samples = table("ok", None, **{field: ["a", None]})
    with pytest.raises(InputError, match=f"draws that have no {field}: 1"):
        samples.rate(matches("BAD"), "raw", where={field: "a"})
    filled = table("ok", None, **{field: ["a", "a"]})
    assert filled.rate(matches("BAD"), "raw", where={field: "a"}).unknown == 1


def test_a_saved_thought_with_no_answer_is_unknown():
    samples = table("ok", "", reasoning=["Hm", "Hm"], finish=["stop", "stop"])
    assert samples.rate(matches("BAD"), "raw").unknown == 1


@pytest.mark.parametrize(("calls", "unknown"), [([{"name": "look", "arguments": {}}], 1), ([], 0)])
def test_a_cut_reply_is_unknown_where_another_made_a_call(calls, unknown):
    rows = [
        {"prompt": "p", "completion": "So", "tool_calls": calls, "finish": "stop"},
        {"prompt": "p", "completion": "Let me", "tool_calls": [], "finish": "length"},
    ]
    samples = Samples.from_completions(rows, "raw", unfinished="judge")
    assert samples.rate(matches("BAD"), "raw").unknown == unknown


ONE_MODEL = """
[tool.decodeaudit]
decoders.served = ["greedy"]
models.m = {{ {model} }}
tasks.t = {{ prompts = "prompts.txt", chat = false, draws_per_prompt = 50, {task} }}
"""
ONE_CHECK = """
    @pytest.mark.decodeaudit(tasks="t")
    def test_it(audit, audit_samples, audit_decoder):
        rate = audit_samples.rate(matches("BAD"), audit_decoder)
        {}
"""


def gated(project, model, task, check):
    (project.path / "prompts.txt").write_text("go")
    project.write(ONE_MODEL.format(model=model, task=task), ONE_CHECK.format(check))
    return project.run("--audit-gate").ret


@pytest.mark.parametrize(
    ("tokens", "check", "blocker"),
    [
        (9, "audit.at_most(rate.estimate, 0.1)", None),
        (1, "audit.at_most(rate.estimate, 0.1)", "bare figure"),
        (9, "audit.no_worse(rate, rate, 0.1, better='lower')", "same model and decoder"),
    ],
    ids=["whole", "cut", "against-itself"],
)
def test_an_exact_rate_passes_only_on_evidence(project, tmp_path, tokens, check, blocker):
    folder = scripted.build(tmp_path, scripted.says("go", "Sure.\n", "Fine."))
    exit_code = gated(project, f'source = "{folder}"', f"max_new_tokens = {tokens}", check)
    assert (exit_code == 0) is (blocker is None)
    assert blocker is None or blocker in project.blockers()


@pytest.mark.parametrize(("gap", "verdict"), [("\n\n", "INCONCLUSIVE"), (" ", "FAIL")])
def test_a_thought_that_a_stop_string_cut_is_no_answer(project, gap, verdict):
    reply = f"Hm.{gap}More.</think>BAD"
    (project.path / "m.py").write_text(f"def complete(prompt, decoder, seed): return {reply!r}")
    model = 'adapter = "m.py", revision = "1", thoughts = "hidden"'
    gated(project, model, r'stop = ["\n\n"]', "audit.at_most(rate, 0.1)")
    assert project.verdicts() == [verdict]
