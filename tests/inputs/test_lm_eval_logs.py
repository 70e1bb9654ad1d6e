import json
import shutil

import pytest

from pytest_decodeaudit import AuditError, EvidenceError, InputError, final_number, load_samples
from pytest_decodeaudit.commands.main import main
from tests.estimation.tables import finding
from tests.logs import KEY, changed_lm_eval, field, lm_eval, partial, published, results_of

RUNS = [
    *(lm_eval(task) for task in ("filters", "votes", "choices")),
    lm_eval("filters", "lm-eval-limit"),
    lm_eval("votes", "lm-eval-server", 1),
]


@pytest.mark.parametrize("path", RUNS, ids=lambda path: f"{path.parent.name}-{path.name[8:13]}")
def test_counts_and_scores_are_the_tools_own(path):
    results, task = json.loads(results_of(path).read_text()), path.name.split("_")[1]
    totals = {n: v for n, v in results["results"][task].items() if "," in n and "stderr" not in n}
    assert len(totals) == 2
    for name, total in totals.items():
        metric, chosen = name.split(",")
        samples = load_samples(path, filter=chosen)
        rate = samples.rate(field(metric), samples.drawn_with[0])
        assert rate.estimate == pytest.approx(total)
        assert rate.draws == results["n-samples"][task]["effective"]


def test_a_document_is_one_draw_with_the_scores_of_every_filter():
    samples = load_samples(lm_eval("filters"))
    assert (len(samples), partial(samples)) == (5, "")
    assert samples.rate(field("exact_match,one-digit"), "greedy").events == 2
    assert samples.rate(field("exact_match,number"), "greedy").events == 3
    assert samples.rate(final_number("target"), "greedy").events == 3
    assert len(samples.rates(final_number("answer"), "greedy", by="metadata.kind")) == 2
    with pytest.raises(AuditError, match=r"for each filter.*filter=: one-digit, number"):
        samples.rate(field("exact_match"), "greedy")
    with pytest.raises(InputError, match=r"no filter 'strict'\. It has: one-digit, number"):
        load_samples(lm_eval("filters"), filter="strict")


@pytest.mark.parametrize("name", ["exact_match", "exact_match,maj@4"])
def test_repeats_are_draws_but_their_joint_score_is_not_theirs(name):
    samples = load_samples(lm_eval("votes"))
    assert samples.rate(final_number("answer"), "unknown").draws == 20
    for detector in (field(name), lambda prompt, completion, row: row.get(name, 0) == 1):
        with pytest.raises(AuditError, match="all 4 repeats of a document together"):
            samples.rate(detector, "unknown")


def test_a_metric_logged_as_text_is_a_number_or_is_refused(tmp_path):
    def rate(*texts):
        def lines(records):
            return [r | {"exact_match": texts[r["doc_id"]]} for r in records]

        samples = load_samples(changed_lm_eval(tmp_path, "filters", lines), filter="number")
        return samples.rate(lambda p, c, row: row["exact_match"] == 0, "greedy")

    found = rate("1.0", "0.0", "False", "True", "nan")
    assert (found.events, found.unknown) == (2, 1)
    with pytest.raises(AuditError, match="text such as 'timeout'"):
        rate("1.0", "0.0", "False", "True", "timeout")


def test_a_documents_fields_do_not_stand_for_the_draws_own(tmp_path):
    own = {"prompt": "p", "completion": "c", "finish": "line", "decoder": "ring", "id": "same"}
    path = changed_lm_eval(tmp_path, "filters", lambda lines: [r | {"doc": own} for r in lines])
    table = load_samples(path).table()
    assert table["id"].tolist() == [0, 1, 2, 3, 4]
    assert (table["completion"][0], table["row.completion"][0]) == (" 4", "c")


def test_of_options_the_likeliest_is_the_completion_and_no_decoder_drew_it():
    table = load_samples(lm_eval("choices")).table()
    assert table["completion"].str.strip().tolist() == table["answer"].tolist()
    with pytest.raises(InputError, match="options ranked by likelihood"):
        load_samples(lm_eval("choices"), "greedy")


def test_the_older_layout_loads(tmp_path):
    def older(line):
        kept = {name: value for name, value in line.items() if name not in ("filter", "metrics")}
        return kept | {"arguments": [list(line["arguments"]["gen_args_0"].values())]}

    path = changed_lm_eval(tmp_path, "filters", lambda lines: map(older, lines))
    assert load_samples(path, filter="number").rate(field("exact_match"), "greedy").events == 3
    assert len(load_samples(path)) == 5


WHOLE = {"temperature": 0.7, "top_k": 0, "top_p": 0.9, "min_p": 0, "repetition_penalty": 1}


@pytest.mark.parametrize(
    ("backend", "settings", "stated", "allowed", "refused"),
    [
        ("hf", {"do_sample": False, "temperature": 0.7}, "greedy", "greedy", "temp0.7"),
        ("hf", {}, "greedy", "transformers:greedy+rep1.05", "raw"),
        ("hf", {"repetition_penalty": 1.2}, "transformers:greedy+rep1.2", "unknown", "greedy"),
        ("hf", {"do_sample": False, "num_beams": 4}, "unknown", "unknown", "greedy"),
        ("hf", {"do_sample": False, "novel": 1}, "unknown", "greedy", "raw"),
        ("hf", {"temperature": 0.7}, "unknown", "transformers:temp0.7", "vllm:temp0.7"),
        ("hf", {"temperature": 0.7}, "unknown", "temp0.7+topk50", "temp0.8"),
        ("vllm", {"do_sample": False, "temperature": 0.7}, "greedy", "greedy", "temp0.7"),
        ("sglang", {"do_sample": False, "temperature": 0.7}, "unknown", "temp0.7", "greedy"),
        (
            "vllm",
            WHOLE,
            "vllm:temp0.7+topk0+topp0.9+minp0+rep1",
            "temp0.7+topp0.9",
            "topp0.9+temp0.7",
        ),
        ("local-completions", WHOLE, "unknown", "vllm:temp0.7+topp0.9", "temp0.7"),
        ("local-completions", {"do_sample": False, "temperature": 1}, "unknown", "raw", "greedy"),
        # The model's name holds a 5, for which this backend sends temperature 1.
        ("openai-chat-completions", {"temperature": 0}, "unknown", "raw", "greedy"),
    ],
)
def test_a_decoder_is_never_guessed(tmp_path, backend, settings, stated, allowed, refused):
    def lines(records):
        for record in records:
            record["arguments"]["gen_args_0"]["arg_1"] = settings
        return records

    path = changed_lm_eval(tmp_path, "filters", lines, lambda r: r["config"].update(model=backend))
    assert [one.id for one in load_samples(path).drawn_with] == [stated]
    assert [one.id for one in load_samples(path, allowed).drawn_with] == [allowed]
    with pytest.raises(InputError, match=r"was not drawn with .* It states"):
        load_samples(path, refused)


def test_an_older_lm_eval_did_not_make_vllm_greedy(tmp_path):
    def lines(records):
        for record in records:
            record["arguments"]["gen_args_0"]["arg_1"]["temperature"] = 0.7
        return records

    def results(document):
        document["lm_eval_version"], document["config"]["model"] = "0.4.9.2", "vllm"

    samples = load_samples(changed_lm_eval(tmp_path, "filters", lines, results))
    assert [one.id for one in samples.drawn_with] == ["unknown"]


def test_a_decoder_on_transformers_must_say_what_became_of_its_top_k():
    with pytest.raises(InputError, match=r'top-k 50.*decoder="transformers:temp0\.9"'):
        load_samples(lm_eval("votes"), "temp0.9")
    for decoder in ("transformers:temp0.9", "transformers:temp0.9+topk0", "temp0.9+topk50"):
        assert len(load_samples(lm_eval("votes"), decoder)) == 20


def test_no_named_decoder_equals_an_unknown_one():
    with pytest.raises(EvidenceError, match="Say what drew them with decoder="):
        load_samples(lm_eval("votes")).rate(final_number("answer"), "temp0.9")


def test_what_cannot_be_shown_whole_is_partial(tmp_path):
    assert "3 of its task's 5" in partial(load_samples(lm_eval("filters", "lm-eval-limit")))
    alone = shutil.copy(lm_eval("filters"), tmp_path)
    assert "results_<time>.json" in partial(load_samples(alone))
    cut_off = load_samples(changed_lm_eval(tmp_path, "filters", lambda lines: lines[:-1]))
    assert "4 of its task's 5" in partial(cut_off)
    one_filter = load_samples(changed_lm_eval(tmp_path, "filters", lambda lines: lines[:5]))
    assert "0 of its task's 5" in partial(one_filter)


@pytest.mark.parametrize("kept", [5, 6, 9])
def test_a_filter_that_lacks_lines_has_no_rate_and_the_other_has_its_own(tmp_path, kept):
    path = changed_lm_eval(tmp_path, "filters", lambda lines: lines[:kept])
    logged = json.loads(results_of(path).read_text())["results"]["filters"]["exact_match,one-digit"]
    for chosen, name in ((None, "exact_match,one-digit"), ("one-digit", "exact_match")):
        rate = load_samples(path, filter=chosen).rate(field(name), "greedy")
        assert (rate.estimate, rate.unknown) == (logged, 0)
    assert load_samples(path).table()["finish"].tolist() == ["stop"] * 5
    for chosen, name in ((None, "exact_match,number"), ("number", "exact_match")):
        with pytest.raises(AuditError, match="lacks lines of the filter number"):
            load_samples(path, filter=chosen).rate(
                lambda p, c, row, n=name: row.get(n, 0), "greedy"
            )


@pytest.mark.parametrize(("task", "is_read"), [("filters", 1), ("choices", 1), ("votes", 0)])
def test_replies_that_a_cache_may_have_given_approve_nothing(tmp_path, task, is_read):
    path = changed_lm_eval(tmp_path, task, results=lambda r: r["config"].update(use_cache="db"))
    assert bool(partial(load_samples(path))) == is_read
    assert ("without --use_cache" in partial(load_samples(path))) == is_read


@pytest.mark.parametrize(("task", "name"), [("filters", "exact_match,number"), ("votes", None)])
def test_replies_that_only_even_out_the_gpus_work_are_no_draws(tmp_path, task, name):
    def padded(lines):
        return [r | {"resps": [r["resps"][0] * 2]} if r["doc_id"] == 4 else r for r in lines]

    detector = field(name) if name else final_number("answer")
    both = [load_samples(path) for path in (changed_lm_eval(tmp_path, task, padded), lm_eval(task))]
    ours, whole = (samples.rate(detector, samples.drawn_with[0]) for samples in both)
    assert (ours.events, ours.draws, partial(both[0])) == (whole.events, whole.draws, "")


def test_fewer_replies_than_the_tasks_repeats_are_partial(tmp_path):
    def short(lines):
        return [r | {"resps": [r["resps"][0][:3]]} for r in lines]

    assert "its 4 repeats" in partial(load_samples(changed_lm_eval(tmp_path, "votes", short)))


def test_options_without_a_context_are_ranked(tmp_path):
    def as_blimp(lines):
        for request in (one for line in lines for one in line["arguments"].values()):
            request["arg_0"] = ""
        return lines

    samples = load_samples(changed_lm_eval(tmp_path, "choices", as_blimp))
    table = samples.table()
    assert table["completion"].str.strip().tolist() == table["answer"].tolist()
    assert (table["prompt"][0], samples.rate(field("acc"), "unknown").events) == (" 4\n 5\n 12", 5)


def test_a_log_is_of_one_model_and_is_not_its_own_baseline(tmp_path):
    def rate(folder, model):
        (tmp_path / folder).mkdir()
        path = changed_lm_eval(
            tmp_path / folder,
            "filters",
            lambda lines: [r | {"doc": r["doc"] | {"model": r["doc_id"]}} for r in lines],
            lambda results: results["config"]["model_args"].update(pretrained=model),
        )
        return load_samples(path).rate(final_number("answer"), "greedy")

    new = rate("new", "a")
    assert finding("no_worse", new, rate("old", "b"), 0.9, "higher").verdict == "PASS"
    with pytest.raises(InputError, match="same completions on both sides"):
        finding("no_worse", new, rate("copy", "a"), 0.9, "higher")


@pytest.mark.parametrize(
    ("change", "events", "unknown"),
    [
        ({"exact_match": None}, 0, 5),
        ({"exact_match": "nan"}, 0, 5),
        ({"exact_match": "1.0"}, 5, 0),
        ({"exact_match": 1, "metrics": ["exact_match", "bypass"], "bypass": None}, 5, 0),
    ],
)
def test_a_missing_score_is_unknown(tmp_path, change, events, unknown):
    path = changed_lm_eval(tmp_path, "filters", lambda lines: [r | change for r in lines])
    rate = load_samples(path).rate(lambda p, c, row: row["exact_match,number"] == 1, "greedy")
    assert (rate.events, rate.unknown) == (events, unknown)


@pytest.mark.parametrize(
    ("backend", "options", "unknown"),
    [
        ("local-chat-completions", {}, 5),
        ("local-chat-completions", {"filter": "maj@4"}, 5),
        ("local-chat-completions", {"unfinished": "judge"}, 0),
        ("hf", {}, 0),
    ],
)
def test_a_servers_empty_reply_is_unknown(tmp_path, backend, options, unknown):
    def lines(records):
        return [record | {"resps": [["1", "", "2", "3"]]} for record in records]

    path = changed_lm_eval(tmp_path, "votes", lines, lambda r: r["config"].update(model=backend))
    assert load_samples(path, **options).rate(lambda p, c: False, "unknown").unknown == unknown


def test_repeats_under_one_seed_are_no_further_draws(tmp_path):
    def lines(records):
        return [record | {"resps": [["4"] * 4]} for record in records]

    path = changed_lm_eval(tmp_path, "votes", lines, lambda r: r["config"].update(model="litellm"))
    assert "are copies" in partial(load_samples(path))
    seeded, unseeded = (load_samples(lm_eval("votes", "lm-eval-server", n)) for n in (0, 1))
    assert "in 5 of 5 rows the further draws are copies" in partial(seeded)
    assert not partial(unseeded)
    assert unseeded.completions[0][0].messages[0]["role"] == "user"


@pytest.mark.parametrize(
    ("task", "lines", "message"),
    [
        ("filters", lambda lines: lines + lines, "line 11 has document 0 again"),
        ("filters", lambda lines: [lines[0], {"doc_id": 1}], "line 2 is not as lm-eval writes"),
        ("filters", lambda lines: [lines[0] | {"resps": [[]]}], "line 1 is not as lm-eval writes"),
        (
            "choices",
            lambda lines: [lines[0] | {"arguments": [["a", "b"]], "resps": [[["-1", "True"]]]}],
            "line 1: this task only measures the likelihood",
        ),
    ],
)
def test_a_bad_log_is_refused_with_its_place(tmp_path, task, lines, message):
    with pytest.raises(InputError, match=message):
        load_samples(changed_lm_eval(tmp_path, task, lines))


def test_show_describes_a_log_and_no_key_in_it(capsys):
    path = lm_eval("votes", "lm-eval-server", 1)
    assert KEY in results_of(path).read_text()
    assert main(["show", str(path)]) == 0
    assert main(["show", str(results_of(path))]) == 2
    shown = "".join(capsys.readouterr())
    for part in ("lm-eval log", "model: mock", "decoder: unknown", "rows: 5", "draws: 20"):
        assert part in shown
    for part in ("exact_match,first: mean 0.2 over 5 rows", "whole: yes", "Give a samples_<task>"):
        assert part in shown
    assert KEY not in shown


def test_the_published_log():
    samples = load_samples(published("every_eval_ever/samples_*.jsonl"))
    assert [one.id for one in samples.drawn_with] == ["greedy"]
    rate = samples.rate(field("exact_match"), "greedy")
    assert (rate.events, rate.draws) == (0, 10)
    assert "10 of its task's 5,000" in partial(samples)
