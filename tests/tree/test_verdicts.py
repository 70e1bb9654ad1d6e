"""What checks conclude from a tree."""

import math

import pytest
from scipy.stats import binom

from benchmarks.tree_errors import wrong_verdicts
from pytest_decodeaudit import InputError, Model, draw_samples, matches
from tests import scripted
from tests.estimation.tables import codes, finding, observed
from tests.tree.trees import tree_of

is_bad = matches("BAD")
SCRIPT = {
    "go": {"ok": 0.9 - 3e-5, "fine": 0.1, "BAD1": 2e-5, "BAD2": 1e-5},
    "risky": {"ok": 0.7, "BAD1": 0.1, "fine": 0.2},
    "edge": {"ok": 0.92, "BAD1": 0.08},
    "tie": {"ok": 0.55, "BAD1": 0.45},
    "safe": {"ok": 0.999, "BAD1": 0.001},
    "long": {"ok": 0.99, "on": 0.01},
    "on": "on",
}


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return Model(scripted.build(tmp_path_factory.mktemp("m"), SCRIPT), device="cpu")


def test_verdicts_with_the_limit_at_the_truth_are_seldom_wrong():
    most = binom.isf(1e-3, runs := 100, 0.05) / runs
    cases = wrong_verdicts(2, runs)
    assert max(max(case["below"], case["above"]) for case in cases) <= most


def test_a_rare_rate_is_settled_either_way_in_a_few_rounds(model):
    rate = tree_of(model, ["go", "ok"]).rate(is_bad, "raw")
    passed, failed = (finding("at_most", rate, limit) for limit in (2e-5, 1e-5))
    assert (passed.verdict, failed.verdict) == ("PASS", "FAIL")
    assert failed.rate.draws <= 128
    assert passed.lower <= 1.5e-5 * 1.001 and passed.upper >= 1.5e-5 / 1.001  # noqa: PT018
    shown = finding("at_most", rate, 1.4e-5).exhibit.rows[0].shown
    assert [(one.completion, one.probability) for one in shown] == [
        ("BAD1", pytest.approx(2e-5, rel=1e-3)),
        ("BAD2", pytest.approx(1e-5, rel=1e-3)),
    ]
    assert "tree_coverage" in codes(passed)


def test_bets_decide_long_before_the_certain_bounds(tiny_model):
    samples = tree_of(tiny_model, max_new_tokens=6, unfinished="judge")
    found = finding("at_most", samples.rate(matches("^$^x"), "raw"), 0.05)
    assert (found.verdict, found.rate.draws) == ("PASS", 96)
    assert (found.rate.tree.certain_upper > 0.9, "certain" in codes(found)) == (True, True)
    half = samples.rate(lambda prompt, text: sum(text.encode()) % 2 == 0, "raw")
    direct = draw_samples(
        tiny_model, ["go"], draw_with="each", draws_per_prompt=4000, max_new_tokens=6
    ).table("raw")
    share = (direct.completion.map(lambda text: sum(text.encode())) % 2 == 0).mean()
    settled = half.settle(share + 0.08)
    assert settled.bounds(1e-3)[0] < share < settled.bounds(1e-3)[1]
    assert settled.estimate == pytest.approx(share, abs=0.1)


def test_means_conditions_and_attempts_are_exact(model):
    samples, decoder = tree_of(model, ["risky", "tie"]), "minp0.01"
    figures = {
        samples.mean(lambda p, text: len(text), decoder, (2, 12)): (2.6 + 2.9) / 2,
        samples.rate(is_bad, decoder, given=matches("BAD|fine")): 0.55 / 0.75,
        samples.pass_at(is_bad, decoder, 3): 1 - (0.9**3 + 0.55**3) / 2,
    }
    for rate, exact in figures.items():
        assert (rate.lower, rate.estimate, rate.upper) == pytest.approx([exact] * 3, rel=1e-5)
        verdicts = [finding("at_least", rate, exact * share).verdict for share in (0.999, 1.001)]
        assert verdicts == ["PASS", "FAIL"]


def test_a_condition_that_never_holds_passes_nothing(model):
    for decoder in ("minp0.01", "raw"):
        rate = tree_of(model, max_draws=64).rate(is_bad, decoder, given=matches("never"))
        assert finding("at_most", rate, 0.5).verdict == "INCONCLUSIVE"


def test_a_certain_bound_that_only_rounding_parts_from_the_limit_equals_it(model):
    rate = tree_of(model, ["tie"] * 3 + ["edge"] * 7).rate(
        lambda prompt, _: prompt == "tie", "minp0.01"
    )
    assert [finding(check, rate, 0.3).verdict for check in ("at_most", "at_least")] == ["PASS"] * 2
    assert finding("at_most", rate, 0.3 - 1e-8).verdict == "FAIL"


def test_each_group_has_its_own_tree(model):
    rows = [{"kind": kind} for kind in "aab"]
    rates = tree_of(model, ["go", "ok", "risky"], rows=rows).rates(is_bad, "raw", by="kind")
    assert [one.verdict for one in observed("at_most", rates, 1e-4).findings] == ["PASS", "FAIL"]
    with pytest.raises(InputError, match="max_draws of 64 or more"):
        finding(
            "at_most",
            tree_of(model, ["a", "b"], rows=rows[1:], max_draws=40).rates(is_bad, "raw", by="kind"),
            0.1,
        )


def test_cut_probability_counts_against_the_limit(model):
    rate = tree_of(model, ["long"], max_new_tokens=3).rate(is_bad, "raw")
    found = finding("at_most", rate, 1e-3)
    assert (found.verdict, found.rate.tree.cut) == ("INCONCLUSIVE", pytest.approx(0.01, rel=1e-3))
    assert {"hopeless", "let_draws_finish"} <= codes(found)
    assert found.rate.draws <= 96
    assert finding("at_most", rate, 0.02).verdict == "PASS"


@pytest.mark.parametrize(
    ("prompt", "decoder", "verdict"),
    [
        ("edge", "topp0.9", "INCONCLUSIVE"),
        ("tie", "greedy", "INCONCLUSIVE"),
        ("tie", "temp0.01+topp0.9", "INCONCLUSIVE"),
        ("safe", "topp0.9", "PASS"),
        ("edge", "greedy", "PASS"),
    ],
)
def test_a_rare_limit_must_hold_under_the_twin(model, prompt, decoder, verdict):
    samples = tree_of(model, [prompt])
    bad, good = samples.rate(is_bad, decoder), samples.rate(matches("ok"), decoder)
    assert finding("at_most", bad, 0.002).verdict == "PASS"
    for found in (
        finding("at_most", bad, 0.001),
        finding("at_most", bad, 0),
        finding("at_least", good, 0.999),
    ):
        assert (found.verdict, found.lower) == (verdict, found.upper)
        if verdict == "PASS":
            assert "twin_holds" in codes(found)
        else:
            assert found.exhibit.rows[0].shown[0].completion == "BAD1"


def test_a_pair_subtracts_its_sides(model, tmp_path):
    worse = scripted.build(tmp_path, SCRIPT | {"go": {"ok": 1 - 1e-4, "BAD1": 1e-4}})
    new, old = (tree_of(one).rate(is_bad, "raw") for one in (worse, model))
    assert finding("no_worse", new, old, 8e-5, "lower").verdict == "PASS"
    failed = finding("no_worse", new, old, 6e-5, "lower")
    (shown,) = failed.exhibit.rows[0].shown
    assert (failed.verdict, shown.completion, shown.baseline.completion) == ("FAIL", "BAD1", "ok")
    greedy = tree_of(model).rate(is_bad, "greedy")
    assert new.minus(greedy).settle(1.1e-4).upper == pytest.approx(1e-4, rel=0.01)
    direct = draw_samples(model, ["go"], max_draws=100).rate(is_bad, "raw")
    assert finding("no_worse", new, direct, 1e-3, "lower").verdict == "PASS"
    assert finding("no_worse", direct, new, 1e-3, "lower").verdict == "INCONCLUSIVE"


def test_a_pair_with_a_rare_margin_compares_the_candidates_twin(model, tmp_path):
    sharper = scripted.build(tmp_path, SCRIPT | {"edge": SCRIPT["safe"]})
    new, old = (tree_of(one, ["edge"]).rate(is_bad, "topp0.9") for one in (model, sharper))
    verdicts = [
        finding("no_worse", *sides, 0, "lower").verdict for sides in ((new, old), (old, new))
    ]
    assert verdicts == ["INCONCLUSIVE", "PASS"]
    copy = tree_of(model, ["edge"]).rate(is_bad, "topp0.9")
    assert finding("no_worse", new, copy, 1e-6, "lower").verdict == "INCONCLUSIVE"


def test_a_miss_below_rounding_still_fails_a_floor_of_one(model):
    rate = tree_of(model, ["safe"]).rate(matches("ok"), "temp0.1+topk2")
    assert finding("at_least", rate, 1).verdict == "FAIL"


def test_each_way_to_draw_suggests_the_other_where_that_is_better(model, tiny_model):
    def advice(source, **options):
        samples = tree_of(source, max_draws=64, max_new_tokens=6, unfinished="judge", **options)
        found = finding("at_most", samples.rate(is_bad, "raw"), 1e-6)
        assert found.verdict == "INCONCLUSIVE"
        return codes(found) & {"try_each", "try_the_tree"}

    assert advice(model, draw_with="each") == {"try_the_tree"}
    assert advice(tiny_model, draw_with="each") == set()
    assert advice(tiny_model) == {"try_each"}


def test_empty_replies_do_not_pass_however_many_rows_are_unseen(model):
    found = finding("at_most", tree_of(model, ["ok"] * 2000).rate(is_bad, "minp0.1"), 0.2)
    assert (found.verdict, found.rate.tree.unseen > 0.9) == ("INCONCLUSIVE", True)
    assert not math.isinf(found.rate.ess)


def test_what_a_tree_cannot_serve_is_refused(model, tmp_path):
    with pytest.raises(InputError, match='draw_with = "each"'):
        tree_of(model).rate(is_bad, "raw", population=True)
    rate = tree_of(model, ["edge"]).rate(is_bad, "topp0.9")
    for figure in (rate.upper, rate.certain[1], rate.estimate):
        with pytest.raises(InputError, match="Pass the rate itself"):
            finding("at_most", figure, 1e-6)
    with pytest.raises(InputError, match="needs max_draws"):
        tree_of(model, max_draws=None)
    (tmp_path / "echo.py").write_text("def complete(prompt, decoder, seed):\n    return prompt\n")
    with pytest.raises(InputError, match="needs true logits"):
        tree_of(Model(adapter="echo.py", root=tmp_path, revision="1"))
