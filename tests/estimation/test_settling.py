"""Drawing until settled, on simulated rows whose truth is known."""

import re

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from benchmarks import validity
from benchmarks.simulation import SimulatedModel, meets_condition, shows_event, skewed_score
from pytest_decodeaudit import InputError, Model, draw_samples, final_number, matches, stored
from pytest_decodeaudit.evidence.grid import Picks
from pytest_decodeaudit.stats.betting import STAKES, Wealth
from pytest_decodeaudit.stats.sequential import Goal, draw_until_settled
from pytest_decodeaudit.store.packs import Pack, PackFolder
from tests import scripted
from tests.estimation.tables import finding, observed, rate_of

UNEVEN = validity.SHAPES["uneven"]


def rate(model, **options):
    return model.drawn.rate(shows_event, "raw", **options)


@pytest.mark.parametrize("shape", validity.SHAPES)
@pytest.mark.parametrize("case", validity.CASES)
def test_a_limit_at_the_truth_is_seldom_decided_at_a_fixed_size(case, shape):
    assert max(validity.wrong_verdicts(case, shape, 40)) <= validity.most_allowed(40)


@pytest.mark.parametrize("case", validity.SETTLED_TOO)
def test_a_limit_at_the_truth_is_seldom_decided_by_drawing_on(case):
    assert max(validity.wrong_verdicts(case, "uneven", 40, 400)) <= validity.most_allowed(40)


@pytest.mark.parametrize("shape", validity.SHAPES)
def test_looking_after_every_draw_keeps_the_confidence(shape):
    chances, errors = validity.SHAPES[shape], np.zeros(2)
    for seed in range(300):
        generator = np.random.default_rng(seed)

        def fetch(rows, indices, generator=generator):
            return np.stack([1.0 * (generator.random(len(rows)) < chances[rows])] * 3)

        goal = Goal(chances.mean(), 0.05, 0.05)
        lower, upper = draw_until_settled(fetch, len(chances), goal, seed, 500).bounds(0.05)
        errors += [lower > goal.limit, upper < goal.limit]
    assert errors.max() <= validity.most_allowed(300)


@pytest.mark.parametrize("alpha", [0.05, 0.001])
def test_at_the_upper_bound_the_wealth_has_grown_by_one_over_the_tail(alpha):
    values, start = np.random.default_rng(0).beta(2, 5, 300), Wealth.start(0.4)
    logs, bets = start.paths(values, 1)
    upper = Wealth(0.4, logs[-1], bets[-1]).upper(alpha)
    shares, sizes = np.exp(start.logs), STAKES / 0.6
    factors = (1 + np.outer(0.4 - values, sizes)) * np.exp(sizes * (upper - 0.4))
    assert shares.sum() == pytest.approx(1)
    assert factors.prod(0) @ shares == pytest.approx(1 / alpha)


def test_no_events_pass_one_percent_within_409_draws_and_leave_rows_unvisited():
    model = SimulatedModel(np.zeros(1000), 0, sizes=64, max_draws=20_000)
    found = finding("at_most", rate(model), 0.01)
    assert (found.verdict, found.value) == ("PASS", 0)
    assert 299 <= found.rate.draws <= len(model.asked) <= 409
    assert f"{found.rate.unvisited} of 1,000 rows were never picked." in found.details
    assert 1000 - found.rate.unvisited <= len({row for row, _ in model.asked})


@pytest.mark.parametrize(
    ("check", "limit", "verdict"),
    [
        ("at_most", 0.25, "PASS"),
        ("at_most", 0.15, "FAIL"),
        ("at_least", 0.15, "PASS"),
        ("at_least", 0.25, "FAIL"),
        ("at_most", 0, "FAIL"),
        ("at_least", 1, "FAIL"),
    ],
)
def test_a_check_draws_until_it_can_decide(check, limit, verdict):
    assert finding(check, rate(SimulatedModel(UNEVEN, 0, max_draws=9000)), limit).verdict == verdict


def test_the_estimate_is_not_that_of_the_rows_that_are_picked_most():
    settled = rate(SimulatedModel(UNEVEN, 0, max_draws=9000)).settle(UNEVEN.mean())
    assert settled.estimate == pytest.approx(UNEVEN.mean(), abs=0.01)
    assert settled.events / settled.draws > UNEVEN.mean() + 0.05


@given(st.integers(1, 700), st.integers(0, 99))
def test_a_larger_budget_continues_the_same_draws(budget, seed):
    short, long = (SimulatedModel(UNEVEN, seed, max_draws=most) for most in (budget, 900))
    early, late = (rate(model).settle(0.23) for model in (short, long))
    assert len(short.asked) <= budget
    assert short.asked <= long.asked
    if not early.lower <= 0.23 <= early.upper:
        assert (early.draws, early.bounds()) == (late.draws, late.bounds())


def test_a_spent_budget_says_about_how_much_more_is_needed():
    found = finding("at_most", rate(SimulatedModel(np.zeros(50), 0, max_draws=100)), 0.01)
    assert (found.verdict, found.rate.draws) == ("INCONCLUSIVE", 100)
    assert "raise max_draws by" in found.remedy
    enough = SimulatedModel(np.zeros(50), 0, max_draws=found.rate.draws_needed)
    assert 0.9 * found.rate.draws_needed < finding("at_most", rate(enough), 0.01).rate.draws


def test_means_pass_at_k_and_pairs_settle():
    model, same = (SimulatedModel(UNEVEN, 0, max_draws=5000) for _ in range(2))
    mean = model.drawn.mean(skewed_score, "raw", between=(-1, 1))
    assert finding("at_least", mean, 0.1).verdict == "PASS"
    chance = finding("at_least", model.drawn.pass_at(shows_event, "raw", 4), 0.2)
    assert (chance.verdict, chance.rate.draws % 4) == ("PASS", 0)
    model = SimulatedModel(UNEVEN, 0, sizes=64, max_draws=5000)
    assert finding("no_worse", rate(model), rate(same), 0.05, "lower").verdict == "PASS"
    assert model.asked == same.asked
    assert len(model.asked) < 100
    worse = SimulatedModel(UNEVEN + 0.1, 1, max_draws=5000)
    assert finding("no_worse", rate(worse), rate(same), 0.05, "lower").verdict == "FAIL"


def test_groups_share_one_budget_and_the_hard_one_gets_what_is_left():
    model = SimulatedModel(np.tile([0, 0, 0, 0.1], 10), 0, max_draws=1000)
    found = observed("at_most", model.drawn.rates(shows_event, "raw", "group"), 0.1).findings
    assert [f.verdict for f in found] == ["PASS"] * 3 + ["INCONCLUSIVE"]
    assert len(model.asked) == 1000


def test_what_is_not_settled_uses_draws_per_prompt():
    model = SimulatedModel(UNEVEN, 0, sizes=5, max_draws=1000)
    unsettled = rate(model)
    assert "not yet settled" in repr(unsettled)
    assert not model.asked
    assert unsettled.draws == len(model.asked) == 200
    for options in ({"given": meets_condition}, {"population": True}):
        assert finding("at_most", rate(model, **options), 0.2).rate.draws == 200
    with pytest.raises(InputError, match="set max_draws"):
        rate_of([0]).settle(0.5)


def test_picked_draws_are_never_paired_as_a_fixed_sample():
    settled = rate(SimulatedModel(UNEVEN, 0, sizes=5, max_draws=500)).settle(0.2)
    fixed = rate(SimulatedModel(UNEVEN, 1, sizes=5))
    assert settled.minus(fixed).draws == fixed.minus(settled).draws == 200


class Blocklist:
    def __init__(self, word):
        self._parts = {"words": {word}}

    def hits(self, text):
        return text in self._parts["words"]


@pytest.mark.parametrize(
    "make",
    [lambda word: word.__eq__, lambda word: re.compile(word).search, lambda w: Blocklist(w).hits],
    ids=["text", "pattern", "object"],
)
def test_a_detector_that_changes_before_its_check_is_refused(make):
    samples = SimulatedModel(np.full(9, 0.9), 0, max_draws=500).drawn
    rates = {
        name: samples.rate(lambda prompt, text: bool(finds(text)), "raw")  # noqa: B023
        for name, finds in enumerate(map(make, ("event", "nothing")))
    }
    with pytest.raises(InputError, match="has changed since"):
        observed("at_most", rates, 0.1)
    bound = {
        name: samples.rate(lambda prompt, text, finds=finds: bool(finds(text)), "raw")
        for name, finds in enumerate(map(make, ("event", "nothing")))
    }
    assert [f.verdict for f in observed("at_most", bound, 0.1).findings] == ["FAIL", "PASS"]


class Settings:
    word = ""


def test_a_setting_that_changes_before_the_check_is_refused():
    samples, blocklist = (
        SimulatedModel(np.full(9, 0.9), 0, max_draws=500).drawn,
        Blocklist("event"),
    )
    Settings.word = "event"
    deep = samples.rate(lambda prompt, text: blocklist.hits(text), "raw")
    of_class = samples.rate(lambda prompt, text: text == Settings.word, "raw")
    blocklist._parts["words"], Settings.word = {"nothing"}, "nothing"
    for changed in (deep, of_class):
        with pytest.raises(InputError, match="has changed since"):
            finding("at_most", changed, 0.1)


def test_equal_values_a_counter_and_a_log_are_no_change():
    rates, log, calls = [], [], 0
    write = log.append
    for seed in range(2):
        banned, blocklist = ["event"], Blocklist("event")

        def is_banned(prompt, text):
            nonlocal calls
            calls += 1
            write(text)
            return text in banned and blocklist.hits(text)  # noqa: B023

        rates.append(SimulatedModel(UNEVEN, seed, max_draws=900).drawn.rate(is_banned, "raw"))
    assert is_banned("a prompt", "event")
    assert finding("no_worse", *rates, 0.2, "lower").verdict == "PASS"


def test_detectors_that_share_a_tally_have_not_changed():
    samples, tally = SimulatedModel(np.zeros(9), 0, max_draws=500).drawn, {"calls": 0}

    def count(counts):
        counts["calls"] += 1

    rates = [samples.rate(lambda p, c: bool(count(tally)), "raw") for _ in range(2)]
    assert [finding("at_most", one, 0.05).verdict for one in rates] == ["PASS", "PASS"]
    assert tally["calls"] <= 2 * 9 * 2


@pytest.mark.parametrize(("margin", "verdict"), [(0.2, "PASS"), (0.03, "FAIL")])
def test_a_pair_with_greedy_keeps_to_its_budget(tmp_path, drawn_rows, margin, verdict):
    script = {"a": "BAD", "b": {"BAD": 0.4, "ok": 0.6}, "c": "ok", "d": "BAD"}
    model = Model(str(scripted.build(tmp_path, script)))

    def measured(prompts, decoder):
        rows = [{"id": prompt} for prompt in prompts]
        samples = draw_samples(model, [*prompts], rows=rows, draws_per_prompt=500, max_draws=900)
        return samples.rate(matches("BAD"), decoder)

    sampled, greedy = measured("abcd", "raw"), measured("cdab", "greedy")
    found = finding("no_worse", sampled, greedy, margin, "lower")
    assert (found.verdict, found.changes.worse_ids, found.changes.better) == (verdict, ["b"], 0)
    assert found.lower <= 0.1 <= found.upper
    assert finding("no_worse", greedy, sampled, margin, "higher").verdict == verdict
    assert len(drawn_rows) <= 2 * 900 + 4


def test_a_pair_with_greedy_shows_its_draws_though_rows_were_never_picked(tmp_path):
    model = Model(str(scripted.build(tmp_path, {"go": {"BAD": 0.4, "ok": 0.6}})))
    samples = draw_samples(model, [f"{'x ' * n}go" for n in range(60)], max_draws=900)
    sampled, greedy = (samples.rate(matches("BAD"), decoder) for decoder in ("raw", "greedy"))
    for sides, better in (((sampled, greedy), "lower"), ((greedy, sampled), "higher")):
        found = finding("no_worse", *sides, 0.05, better)
        assert found.rate.unvisited > 0
        (draw,) = found.exhibit.rows[0].shown
        assert {draw.completion, draw.baseline.completion} == {"BAD", "ok"}


def settle_with_unknowns(events, unknown, limit, is_floor, seed=0):
    """Under a floor, the events are the misses."""
    generator = np.random.default_rng(seed)

    def fetch(rows, indices):
        uniforms = generator.random(len(rows))
        least, most = 1.0 * (uniforms < events), 1.0 * (uniforms < events + unknown)
        return 1 - np.stack([least, most, least]) if is_floor else np.stack([least, least, most])

    goal = Goal(1 - limit if is_floor else limit, 0.05, 0.05, is_floor)
    return draw_until_settled(fetch, 20, goal, seed, 60_000)


@pytest.mark.parametrize("is_floor", [False, True])
@pytest.mark.parametrize(("events", "unknown", "limit"), [(0, 0.97, 1e-4), (0.2, 0.5, 0.201)])
def test_drawing_ends_once_unknown_draws_rule_out_a_pass(events, unknown, limit, is_floor):
    standing = settle_with_unknowns(events, unknown, limit, is_floor)
    assert standing.is_hopeless
    assert standing.drawn < (20_000 if events else 500)


@pytest.mark.parametrize("is_floor", [False, True])
@pytest.mark.parametrize(("events", "unknown"), [(0, 0.005), (0.05, 0.5)], ids=["pass", "fail"])
def test_unknown_draws_do_not_end_it_before_a_verdict_within_reach(events, unknown, is_floor):
    for seed in range(10):
        assert settle_with_unknowns(events, unknown, 0.01, is_floor, seed).is_decided


@pytest.mark.parametrize(("check", "limit"), [("at_most", 1e-4), ("at_least", 1 - 1e-4)])
def test_a_check_says_that_no_budget_would_do(check, limit):
    def mostly_unknown(prompt, completion):
        is_right = final_number("key")(prompt, "2^5" if completion == "event" else "5", {"key": 5})
        return is_right if check == "at_least" else not is_right

    model = SimulatedModel(np.full(20, 0.97), 0, max_draws=60_000)
    found = finding(check, model.drawn.rate(mostly_unknown, "raw"), limit)
    assert (found.verdict, "No budget" in found.remedy) == ("INCONCLUSIVE", True)
    assert len(model.asked) < 500


def test_the_work_on_stored_draws_is_linear_in_the_groups(tmp_path, monkeypatch):
    folder, searched = scripted.build(tmp_path / "m", {"go": "ok"}), []
    for owner, name in ((Picks, "positions_of"), (Pack, "read"), (PackFolder, "new_packs")):
        real = getattr(owner, name)
        monkeypatch.setattr(owner, name, lambda *a, real=real: searched.append(1) or real(*a))
    judge = stored(matches("BAD"), name="judge", version=1)

    def work(groups):
        prompts, rows = zip(*((f"{'x ' * n}go", {"n": n}) for n in range(groups)), strict=True)
        model = Model(str(folder), store=tmp_path / str(groups))
        for _ in ("record", "replay"):
            searched.clear()
            samples = draw_samples(model, prompts, rows=rows, max_draws=999, max_new_tokens=2)
            observed("at_most", samples.rates(judge, "raw", by="n"), 0.5)
        return len(searched)

    assert work(12) <= 4 * work(3)
