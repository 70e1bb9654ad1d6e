"""A tree's leaves and their probabilities, against enumeration."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from pytest_decodeaudit import Decoder, Model, calls_tool, fits_schema, matches
from pytest_decodeaudit.stats.trie import Path, Trie
from tests import scripted, tiny
from tests.tool_use import ASKED, DELETE, PARIS, TOOLS, caller, tagged
from tests.tree.trees import by_reply, enumerated, tree_of

torch = pytest.importorskip("torch")
from pytest_decodeaudit.models.causal import CausalModel  # noqa: E402
from pytest_decodeaudit.models.sampling import prefix_cache, unvisited  # noqa: E402

PROMPTS = ["Say a", "Say a word", "Hm"]


def assert_enumerated(folder, decoder="temp1.5+topk3", length=4, model=None, **options):
    samples = tree_of(model or folder, PROMPTS, max_new_tokens=length, **options)
    exact = enumerated(folder, PROMPTS, decoder, length, options.get("stop"))
    assert by_reply(samples.table(decoder)) == pytest.approx(exact, rel=2e-3)
    rate = samples.rate(matches("[a-m]"), decoder)
    assert (rate.unseen, rate.exact) == (0, True)
    return samples


@pytest.mark.parametrize(
    "decoder",
    [
        "greedy",
        "temp0.5+topp0.6",
        "minp0.4",
        "topk20+temp0.7+topp0.5",
        "vllm:topk3+rep1.5+freq0.7",
        "llama.cpp:topk3+pres2",
    ],
)
def test_an_exhausted_tree_holds_every_reply_at_its_probability(tiny_model, decoder):
    assert_enumerated(tiny_model, decoder, 3)


@pytest.mark.parametrize(
    ("kind", "settings", "options", "batching"),
    [
        ("gpt2", {}, {}, "refilled slots"),
        ("llama", {}, {"share_prefixes": False}, "padded batches"),
        ("mistral", {"sliding_window": 4}, {}, "padded batches"),
        ("mamba", {"state_size": 4}, {}, "batches"),
    ],
)
def test_every_way_to_run_a_model_gives_it(tmp_path, kind, settings, options, batching):
    folder = tiny.build(tmp_path, kind, **settings)
    samples = assert_enumerated(folder, length=3, model=Model(folder, device="cpu", **options))
    assert batching in samples.provenance["batching"]


def test_a_stop_string_ends_a_leaf(tiny_model):
    letters = (text[1:2] for _, text in enumerated(tiny_model, PROMPTS, "temp1.5+topk3", 2))
    assert_enumerated(tiny_model, stop=next(one for one in letters if one and one.isascii()))


def test_few_slots_a_small_cache_and_a_lack_of_memory_change_nothing(tiny_model, monkeypatch):
    monkeypatch.setattr(prefix_cache, "_MOST_PLACES", 32)
    monkeypatch.setattr(unvisited, "_WIDTHS", (2, 4))
    monkeypatch.setattr(CausalModel, "rows_that_fit", lambda self, length: 12)
    forward = CausalModel.forward

    def short_of_memory(self, ids, *others, **inputs):
        if len(ids) > 4:
            raise MemoryError
        return forward(self, ids, *others, **inputs)

    monkeypatch.setattr(CausalModel, "forward", short_of_memory)
    assert_enumerated(tiny_model)


def test_each_prefix_is_computed_once_but_where_draws_leave_the_trie(tiny_model, monkeypatch):
    model, fed = Model(tiny_model, device="cpu"), []
    tree_of(model, ["Loading"], max_new_tokens=1, max_draws=32).table("topk2")
    forward = CausalModel.forward
    monkeypatch.setattr(
        CausalModel, "forward", lambda *a, **k: fed.append(a[1].numel()) or forward(*a, **k)
    )
    prompts = ["x" * 200 + ending for ending in "ab"]
    rate = tree_of(model, prompts, max_new_tokens=6).rate(matches("a"), "temp9+topk2")
    prefixes = 2 * (2**6 - 1)
    assert rate.unseen == 0
    assert rate.draws > 128
    assert sum(fed) <= 201 + prefixes + 2 * 2**6


def test_an_untruncated_tree_keeps_its_total_far_below_rounding(tmp_path):
    script = {"go": {"a": 1 - 1e-9, "b": 1e-9}, "b": {"c": 1 - 1e-9, "d": 1e-9}}
    samples = tree_of(scripted.build(tmp_path, script), max_new_tokens=2, unfinished="judge")
    assert by_reply(samples.table("raw"))[1, "bd"] == pytest.approx(1e-18, rel=1e-4)


def test_calls_and_masks_apply(tmp_path, tiny_model):
    model = caller(tmp_path, {tagged(PARIS): 1 - 3e-7, tagged(DELETE): 3e-7})
    rate = tree_of(model, [ASKED], tools=TOOLS).rate(calls_tool("delete_account"), "topk2")
    assert rate.certain == pytest.approx((3e-7, 3e-7), rel=1e-3, abs=0)
    pytest.importorskip("xgrammar")
    samples = tree_of(tiny_model, response_format={"enum": ["ab", "b", 1, 12]})
    table = samples.table("raw")
    assert {*table.completion} == {'"ab"', '"b"', "1", "12"}
    assert table.probability.sum() == pytest.approx(1, abs=1e-12)
    assert samples.rate(fits_schema(), "raw").certain == (1, 1)


def test_what_a_node_had_left_is_drawn_though_its_cut_has_moved():
    node = unvisited.Node((0,), (), [0], np.array([0.1, 0.9]))
    logits = torch.tensor([[5.0, 0.0, 1.0]])
    (drawn,) = unvisited.draw_unvisited(logits, [node], Decoder.parse("topp0.5"), 0)
    assert (drawn.tokens.tolist(), drawn.shares.tolist(), drawn.left) == ([2, 2], [1, 1], 0)


def test_draws_leave_the_trie_in_proportion_to_what_is_unseen():
    trie = Trie(2)
    paths = [Path(0, (1, 2), (0.5, 0.2), (0.1, 0.8)), Path(0, (3,), (0.4,), (0.1,))]
    assert trie.add(paths) == pytest.approx([0.1, 0.4])
    exits = {(one.row, one.prefix): one for one in trie.exits(30_000, 0)}
    counts = {place: one.draws for place, one in exits.items()}
    assert counts == pytest.approx({(0, ()): 2000, (0, (1,)): 8000, (1, ()): 20_000}, abs=300)
    assert (sorted(exits[0, ()].visited), exits[0, (1,)].rest) == ([1, 3], 0.8)


@given(
    st.lists(st.tuples(st.floats(-4, 4), st.floats(-0.249, 0.249)), min_size=2, max_size=8),
    st.sampled_from(
        ["greedy", "topk2", "temp0.7+topp0.9", "topp0.5+temp2", "temp2+minp0.2", "topk4+topp0.7"]
    ),
)
def test_the_twin_keeps_whatever_rounding_could_let_in(tokens, name):
    logits, errors = np.array(sorted(tokens, reverse=True)).T
    decoder, gaps = Decoder.parse(name), torch.tensor(logits - logits[0])[None]
    kept = unvisited.loosened_cut(decoder.steps, gaps, 0.5)[0].numpy()
    assert kept[decoder.probabilities(logits + errors) > 0].all()


@pytest.mark.parametrize(
    ("name", "inside", "outside"),
    [
        ("greedy", -0.49, -0.51),
        ("temp0.5+minp0.1", -1.64, -1.66),  # 0.5 log(0.1) - 0.5
        ("temp0.5+topp0.9", -1.59, -1.61),  # 0.5 log(1 / 9) - 0.5
    ],
)
def test_the_twin_keeps_no_more_than_that(name, inside, outside):
    gaps = torch.tensor([[0, inside], [0, outside]], dtype=torch.float64)
    kept = unvisited.loosened_cut(Decoder.parse(name).steps, gaps, 0.5)
    assert kept.tolist() == [[True, True], [True, False]]
