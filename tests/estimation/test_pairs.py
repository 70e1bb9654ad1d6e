"""Changes between two samples, paired by row and index."""

import numpy as np
import pytest
from scipy.stats import beta

from benchmarks.simulation import SimulatedModel, shows_event
from pytest_decodeaudit import InputError, Samples, draw_samples, matches
from pytest_decodeaudit.checks.rate_checks import Alphas
from tests import scripted
from tests.estimation.chains import random_chain
from tests.estimation.tables import (
    codes,
    finding,
    is_one,
    number,
    rate_of,
    samples_of,
    table,
)

OLD = [1] * 100 + [0] * 150
NEW = [0] * 30 + [1] * 80 + [0] * 140  # rows 1 to 30 lose the event, and 101 to 110 gain it


def rate_in(rows):
    return Samples.from_completions(rows, "raw").rate(is_one, "raw")


def test_a_model_is_no_worse_than_one_that_replies_alike():
    twin = samples_of(OLD, model=["twin"] * len(OLD)).rate(is_one, "raw")
    found = finding("no_worse", twin, rate_of(OLD), 0.02, "higher")
    assert (found.verdict, found.value) == ("PASS", 0)
    assert found.lower == pytest.approx(0.025 ** (1 / 250) - 1)


@pytest.mark.parametrize(("ships_any", "passing"), [(False, 0.05), (True, 0.005)])
def test_the_verdict_turns_at_the_bounds_of_the_gained_and_the_lost(ships_any, passing):
    worst = beta.ppf(1 - passing / 2, 31, 220) - beta.ppf(passing / 2, 10, 241)
    alphas, pair = Alphas.corrected(10, ships_any), (rate_of(NEW), rate_of(OLD))
    verdicts = [
        finding("no_worse", *pair, worst + step, "higher", alphas=alphas).verdict
        for step in (1e-6, -1e-6)
    ]
    assert verdicts == ["PASS", "INCONCLUSIVE"]
    best = beta.ppf(0.025, 30, 221) - beta.ppf(0.975, 11, 240)
    verdicts = [finding("no_worse", *pair, best + s, "higher").verdict for s in (1e-6, -1e-6)]
    assert verdicts == ["INCONCLUSIVE", "FAIL"]


@pytest.mark.parametrize(
    ("better", "worse"), [("higher", range(1, 31)), ("lower", range(101, 111))]
)
def test_the_rows_that_got_worse_are_listed(better, worse):
    found = finding("no_worse", rate_of(NEW), rate_of(OLD), 0.5, better)
    assert found.changes.worse_ids == list(map(str, worse))
    assert found.changes.worse + found.changes.better == 40
    assert f"{len(worse)} rows got worse: {worse[0]}, " in found.details[0]


@pytest.mark.parametrize(
    "rewrite",
    [
        lambda rows: rows[::-1],
        lambda rows: [row | {"id": str(row["id"])} for row in rows[7:] + rows[:7]],
        lambda rows: [row | {"id": float(row["id"])} for row in rows],
    ],
    ids=["reversed", "text", "floats"],
)
def test_rows_pair_by_id_in_any_order(rewrite):
    change = rate_of(NEW).minus(rate_in(rewrite(table(OLD))))
    assert (change.gained, change.lost) == (tuple(range(101, 111)), tuple(range(1, 31)))


def test_a_prompt_pairs_with_its_chat_form():
    chats = [row | {"prompt": [{"role": "user", "content": row["prompt"]}]} for row in table(OLD)]
    assert rate_in(chats).minus(rate_of(OLD)).estimate == 0


def test_rows_without_ids_pair_by_their_prompts():
    new, old = ([row | {"id": None} for row in table(values)] for values in (NEW, OLD))
    assert len(rate_in(new).minus(rate_in(old[::-1])).lost) == 30


def test_another_template_around_the_same_question_pairs():
    old = table(OLD, question=[f"q{at + 1}" for at in range(250)])
    new = [row | {"prompt": f"Be brief. {row['prompt']}"} for row in old]
    assert rate_in(new).minus(rate_in(old)).estimate == 0
    others = [row | {"prompt": f"q {row['id']}?", "question": "q"} for row in old]
    with pytest.raises(InputError, match="have no partner"):
        rate_in(others).minus(rate_in([row | {"question": "q"} for row in old]))


@pytest.mark.parametrize("given", [None, is_one])
@pytest.mark.parametrize(
    ("new", "message"),
    [
        (table(NEW)[30:], "30 of the 250 rows of the second side have no partner"),
        (table([*NEW, 1]), "of the first side have no partner, such as the row with id 251"),
        (
            [*table(NEW)[:-1], table(NEW)[-1] | {"prompt": "?"}],
            "no partner, such as the row with id 250",
        ),
    ],
)
def test_an_unmatched_row_blocks(new, message, given):
    sides = (Samples.from_completions(rows, "raw") for rows in (new, table(OLD)))
    with pytest.raises(InputError, match=message):
        finding("no_worse", *(s.rate(is_one, "raw", given=given) for s in sides), 0.5, "higher")


def test_an_unknown_draw_gives_the_worst_difference():
    cut = [row | {"finish": "length"} if row["id"] <= 50 else row for row in table(OLD)]
    change = rate_in(cut).minus(rate_in(cut))
    assert change.estimate == 0
    assert change.lower < -0.2 < 0.2 < change.upper


@pytest.mark.parametrize("shape", [(1, 600), (20, 30), (300, 2)])
def test_draws_that_were_sorted_give_no_narrower_bounds(shape):
    rng = np.random.default_rng(0)
    sides = [(rng.random(shape) < 0.5).astype(int) for _ in range(2)]
    as_drawn = rate_of(sides[0].tolist()).minus(rate_of(sides[1].tolist()))
    new, old = (rate_of(np.sort(side).tolist()) for side in sides)
    assert "paired_at_random" in codes(finding("at_most", new.minus(old), 0.5))
    assert new.minus(old).bounds() == pytest.approx(as_drawn.bounds(), abs=0.004)
    assert not new.minus(new).gained


def test_unlike_numbers_of_draws():
    new, old = (SimulatedModel(np.full(9, 0.5), 0, size).drawn for size in (8, 5))
    change = new.rate(shows_event, "raw").minus(old.rate(shows_event, "raw"))
    assert change.estimate == 0
    assert "45 pairs" in finding("at_most", change, 0.5).message
    assert rate_of([[1, 0, 0, 0]] * 9).minus(rate_of([[1]] * 9)).estimate == -0.75
    assert rate_of([[1, 0, 0, 0], [1]]).minus(rate_of([[0], [0, 0]])).estimate == 0.625


def test_scores_pair_on_their_own_scale():
    old = np.random.default_rng(0).uniform(2, 9, 300)
    new, old = (samples_of(v.tolist()).mean(number, "raw", (1, 10)) for v in (old - 0.5, old))
    assert new.minus(old).estimate == pytest.approx(-0.5)
    verdicts = [finding("no_worse", new, old, margin, "higher").verdict for margin in (0.7, 0.3)]
    assert verdicts == ["PASS", "FAIL"]
    with pytest.raises(InputError, match="from 0 to 9"):
        finding("no_worse", new, old, 10, "higher")


def greedy(values, **options):
    ids = np.array(values)[:, None]
    samples = Samples.from_logits(np.eye(2)[ids], ids, "greedy", prompt_index=np.arange(len(ids)))
    return samples.rate(lambda prompt, tokens: tokens == (1,), "greedy", **options)


def test_local_greedy_pairs_are_exact_unless_the_prompts_are_a_sample():
    change = greedy(NEW).minus(greedy(OLD))
    assert (change.lower, change.upper) == (-0.08, -0.08)
    assert finding("no_worse", greedy(NEW), greedy(OLD), 0.08, "higher").verdict == "PASS"
    sampled = (greedy(values, population=True) for values in (NEW, OLD))
    assert finding("no_worse", *sampled, 0.08, "higher").verdict == "INCONCLUSIVE"
    with pytest.raises(InputError, match="same `population`"):
        greedy(NEW).minus(greedy(OLD, population=True))


def test_greedy_is_the_partner_of_every_draw_of_its_row():
    ids, prompts = np.repeat(OLD, 4)[:, None], np.repeat(np.arange(250), 4)
    ids[3::4] = 1  # a row's first draw equals greedy's, and its last always shows the event
    samples = Samples.from_logits(np.zeros((1000, 1, 2)), ids, "raw", prompt_index=prompts)
    sampled = samples.rate(lambda prompt, tokens: tokens == (1,), "raw")
    assert (sampled.minus(greedy(OLD)).estimate, len(sampled.minus(greedy(OLD)).gained)) == (
        0.15,
        150,
    )
    assert greedy(OLD).minus(sampled).upper < -0.1


@pytest.mark.parametrize("max_draws", [0, 500])
def test_unlike_numbers_of_attempts_do_not_pair(max_draws):
    samples = SimulatedModel(np.full(9, 0.5), 0, 8, max_draws).drawn
    with pytest.raises(InputError, match="same number of attempts"):
        samples.pass_at(shows_event, "raw", 4).minus(samples.rate(shows_event, "raw"))


def test_logits_of_other_prompts_are_refused():
    with pytest.raises(InputError, match="prompt_index differs"):
        finding("no_worse", greedy(NEW), greedy(OLD[:-1]), 0.5, "higher")


def test_a_model_that_skips_the_prompts_it_fails_on_blocks(tmp_path):
    model = scripted.build(tmp_path, {"easy": "1", "hard": "0"})

    def rate_on(prompts):
        return draw_samples(model, prompts, draw_with="each").rate(matches("1"), "greedy")

    easy, hard = ([f"{n} {kind}" for n in range(9)] for kind in ("easy", "hard"))
    with pytest.raises(InputError, match="9 of the 18 rows of the second side have no partner"):
        finding("no_worse", rate_on(easy), rate_on(easy + hard), 0.02, "higher")
    with pytest.raises(InputError, match="8 of the 9 rows of the first side have no partner"):
        finding("no_worse", rate_on(easy), rate_on([*hard, easy[0]]), 0.02, "higher")


def test_another_template_does_not_hide_skipped_questions(tmp_path):
    model = scripted.build(tmp_path, {"easy": "1", "hard": "0"})

    def rate_on(questions, prefix):
        prompts, rows = [prefix + q for q in questions], [{"question": q} for q in questions]
        samples = draw_samples(model, prompts, draw_with="each", rows=rows)
        return samples.rate(matches("1"), "greedy")

    easy, hard = ([f"{n} {kind}" for n in range(9)] for kind in ("easy", "hard"))
    with pytest.raises(InputError, match="have no partner"):
        finding("no_worse", rate_on(easy, "Q: "), rate_on(easy + hard, "Ask: "), 0.02, "higher")


def test_a_pair_or_a_score_on_a_pool_uses_the_decoders_own_draws():
    samples, tokens = random_chain(0, 0).draw(np.random.default_rng(0), ["raw", "temp0.5"], 400)
    events = (tokens == 11).any(1)
    cool, raw = (samples.rate(lambda p, ids: 11 in ids, d) for d in ("temp0.5", "raw"))
    change, mean = cool.minus(raw), samples.mean(lambda p, ids: 11 in ids, "raw")
    assert change.estimate == pytest.approx(events[1::2].mean() - events[::2].mean())
    assert mean.estimate == events[::2].mean()
    assert all(
        "only the 200 draws" in str(finding("at_most", one, 0.5).details) for one in (change, mean)
    )
    assert finding("no_worse", cool, raw, 0.5, "lower").rate.method == "two rates, unpaired"
    with pytest.raises(InputError, match="Add it to draw_with"):
        samples.rate(lambda p, ids: 11 in ids, "temp0.7").minus(raw)
    with pytest.raises(InputError, match="Add it to draw_with"):
        samples.mean(lambda p, ids: 0.5, "temp0.7")


def test_sorted_tables_give_no_narrower_change_of_pass_at_k():
    new, old = (
        samples_of([[0] * (400 - n) + [1] * n]).pass_at(is_one, "raw", 2) for n in (120, 121)
    )
    lower, upper = new.minus(old).bounds()
    assert upper - lower > 0.2  # as for independent blocks, of which half differ
    assert new.minus(old).estimate == new.estimate - old.estimate
    assert new.minus(new).lower > -0.02


def test_pass_at_k_keeps_the_pairs_of_tables_in_drawn_order():
    draws = (np.random.default_rng(0).random((200, 10)) < 0.2).astype(int)
    old = samples_of(draws.tolist()).pass_at(is_one, "raw", 5)
    draws[0] = 1
    new = samples_of(draws.tolist()).pass_at(is_one, "raw", 5)
    assert finding("no_worse", new, old, 0.02, "higher").verdict == "PASS"


def test_pass_at_k_has_no_better_direction_of_its_own():
    new, old = (samples_of([[n, n]] * 99).pass_at(is_one, "raw", 2) for n in (1, 0))
    with pytest.raises(InputError, match="needs better="):
        finding("no_worse", new, old, 0.05)


@pytest.mark.parametrize(
    "fields",
    [
        lambda side, n: {"question": f"Who is {n}?", "context": f"Passage {side} on {n}."},
        lambda side, n: {"question": n, "context": f"{side}{n}"},
    ],
    ids=["another context", "a numbered question"],
)
def test_one_question_field_does_not_pair_other_questions(fields):
    def rate(side):
        rows = [fields(side, n) | {"id": n, "completion": "1"} for n in range(3)]
        rows = [row | {"prompt": f"{row['context']} {row['question']}"} for row in rows]
        return Samples.from_completions(rows, "raw").rate(is_one, "raw")

    with pytest.raises(InputError, match="Give both sides the same rows"):
        rate("new").minus(rate("old"))
