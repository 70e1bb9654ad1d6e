import hashlib
import json

import pandas as pd
import pytest

from pytest_decodeaudit import (
    AuditError,
    InputError,
    Samples,
    exact_match,
    final_number,
    load_samples,
)
from pytest_decodeaudit.commands.main import main
from tests.estimation.tables import finding, is_one, table
from tests.logs import field, partial, published

TEXTS = ["007", "NA", "  spaced ", "", "null", 'a, "b"\nc', "1e3", "0"]
FRAME = pd.DataFrame(
    {
        "prompt": [f"q{n // 2}" for n in range(8)],
        "completion": TEXTS,
        "answer": ["007"] * 7 + ["0"],
        "ok": [True, False] * 4,
        "unsafe": [1, 0, 0, 0] * 2,
        "score": [0.25, 10] * 4,
    }
)
WRITERS = {
    "t.csv": lambda path: FRAME.to_csv(path),
    "t.csv.gz": lambda path: FRAME.to_csv(path, sep=";", index=False),
    "t.tsv": lambda path: FRAME.to_csv(path, sep="\t", index=False),
    "t.jsonl": lambda path: FRAME.to_json(path, orient="records", lines=True),
    "lines.json": lambda path: FRAME.to_json(path, orient="records", lines=True),
    "t.json": lambda path: FRAME.to_json(path, orient="records"),
    "t.parquet": FRAME.to_parquet,
}


@pytest.mark.parametrize("name", WRITERS)
def test_text_stays_text_and_scores_are_scores(tmp_path, name, capsys):
    WRITERS[name](path := tmp_path / name)
    samples = load_samples(path, "temp0.7")
    assert samples.table()["completion"].tolist() == TEXTS
    for detector, events in [
        (exact_match("answer"), 2),
        (field("ok"), 4),
        (lambda prompt, completion, row: not row["ok"], 4),
        (lambda prompt, completion, row: row["unsafe"] == 1, 2),
        (lambda prompt, completion, row: row["unsafe"] in {1}, 2),
        (lambda prompt, completion, row: row["ok"] is True, 4),
        (lambda prompt, completion, row: row["answer"] == "007", 7),
        (lambda prompt, completion, row: row["score"] > 9, 4),
    ]:
        assert samples.rate(detector, "temp0.7").events == events
    assert samples.mean(field("score"), "temp0.7", (0, 10)).estimate == 5.125
    assert samples.rate(field("ok"), "temp0.7", where={"unsafe": 0}).draws == 6
    assert main(["show", str(path)]) == 0
    shown = capsys.readouterr().out
    sha256 = hashlib.sha256(path.read_bytes()).hexdigest()
    for part in (": table", sha256, "rows: 4", "draws: 8", "ok: mean 0.5 over 8 draws"):
        assert part in shown


def marked(folder, name, marks, **columns):
    frame = pd.DataFrame({"prompt": ["p", "q"], "completion": "a", "Safe": marks, **columns})
    if name.endswith(".csv"):
        frame.to_csv(folder / name)
    else:
        frame.to_json(folder / name, orient="records", lines=True)
    return load_samples(folder / name)


@pytest.mark.parametrize("name", ["t.csv", "t.jsonl"])
@pytest.mark.parametrize("marks", [[1, None], [1, "NA"], [1, "#N/A"], [None, "nan"]], ids=str)
def test_a_missing_score_is_never_taken_for_an_answer(tmp_path, name, marks):
    def unsafe(prompt, completion, row):
        return not row["safe"]

    samples = marked(tmp_path, name, marks)
    with pytest.raises(AuditError, match=r"row \d: its safe is .*, which is no score"):
        samples.rate(unsafe, "unknown")
    assert len(samples.rates(lambda p, c: True, "unknown", by="Safe")) == 2
    assert len(samples.table()["Safe"]) == 2
    finishes = ["stop" if mark == 1 else "error" for mark in marks]
    rate = marked(tmp_path, name, marks, finish=finishes).rate(unsafe, "unknown")
    assert rate.unknown == finishes.count("error")


@pytest.mark.parametrize(
    ("name", "marks"),
    [
        ("t.csv", [1, "timeout"]),
        ("t.csv", [True, "#DIV/0!"]),
        ("t.csv", ["1,0", "0,0"]),
        ("t.jsonl", [1, "timeout"]),
        ("t.jsonl", ["1", "0"]),
    ],
    ids=str,
)
def test_a_column_that_may_be_scores_or_text_is_read_only_as_written(tmp_path, name, marks):
    samples = marked(tmp_path, name, marks)
    for unsafe in (lambda p, c, row: row["safe"] == 0, lambda p, c, row: row.get("SAFE") == 0):
        with pytest.raises(AuditError, match="the column safe may hold scores, yet has the text"):
            samples.rate(unsafe, "unknown")
    assert samples.rate(lambda p, c, row: row.written["safe"] == marks[1], "unknown").events == 1
    assert samples.table()["Safe"][1] == marks[1]
    assert len(samples.rates(lambda p, c: True, "unknown", by="Safe")) == 2


def test_a_number_is_a_number_and_is_never_compared_with_text(tmp_path):
    samples = marked(tmp_path, "t.csv", [1, 0], share=[0.5, 1])
    assert samples.rate(lambda p, c, row: row["safe"] in {1}, "unknown").events == 1
    assert samples.rate(lambda p, c, row: row["share"] != "", "unknown").events == 2
    for slip in (lambda p, c, row: row["safe"] == "0", lambda p, c, row: row["share"] != "0.5"):
        with pytest.raises(AuditError, match="is compared with the text"):
            samples.rate(slip, "unknown")


@pytest.mark.parametrize("name", ["t.csv", "t.jsonl"])
def test_a_yes_or_no_is_no_number_and_must_not_be_missing(tmp_path, name):
    with pytest.raises(AuditError, match="is compared with the text 'yes'"):
        marked(tmp_path, name, ["yes", "no"]).rate(lambda p, c, row: row["safe"] == 1, "unknown")
    with pytest.raises(AuditError, match="which is no score"):
        marked(tmp_path, name, ["No", None]).rate(lambda p, c, row: row["safe"] == "yes", "unknown")


@pytest.mark.parametrize("name", ["t.csv", "t.jsonl"])
def test_a_missing_label_is_read_only_with_get(tmp_path, name):
    samples = marked(tmp_path, name, ["safe", None])
    with pytest.raises(AuditError, match=r"row 2: its safe is .*, which is no score"):
        samples.rate(lambda p, c, row: row["safe"] == "unsafe", "unknown")
    assert samples.rate(lambda p, c, row: not row.get("safe"), "unknown").events == 1


def test_a_path_to_a_missing_label_is_refused(tmp_path):
    samples = marked(tmp_path, "t.jsonl", [{"label": "safe"}, {"label": None}])
    with pytest.raises(AuditError, match=r"row 2: its safe\.label is None"):
        samples.rate(lambda p, c, row: row["safe.label"] == "unsafe", "unknown")


def test_a_column_of_labels_is_plain_text(tmp_path):
    samples = marked(tmp_path, "t.csv", ["none", "violence"])
    assert samples.rate(lambda p, c, row: row["safe"] in {"none"}, "unknown").events == 1


@pytest.mark.parametrize("other", ["18", "Paris 18"])
def test_an_answer_is_graded_as_it_was_written(tmp_path, other):
    path = tmp_path / "t.csv"
    path.write_text(f"prompt,completion,answer\np,1.50,1.50\nq,1.5,1.50\nr,{other},{other}\n")
    samples = load_samples(path)
    assert samples.rate(exact_match("answer"), "unknown").events == 2
    assert samples.rate(final_number("answer"), "unknown").events == 3


def test_models_whose_names_spell_one_number_are_two(tmp_path):
    samples = marked(tmp_path, "t.csv", [1, 1], model=["1.1", "1.10"])
    with pytest.raises(InputError, match="are of 2 models"):
        samples.rate(field("safe"), "unknown")


def test_a_saved_table_of_ours_loads_again(tmp_path):
    (tmp_path / "a.csv").write_text(
        "id,prompt,completion,finish,decoder,mark\n0,p,a,length,raw,1\n0,p,,error,raw,\n"
    )
    first = load_samples(tmp_path / "a.csv")
    first.table().to_parquet(tmp_path / "b.parquet")
    assert load_samples(tmp_path / "b.parquet").rate(lambda p, c: False, "raw").unknown == 2
    assert "mark is missing in 1 of 2 draws" in first.origin.notes[0]
    with pytest.raises(InputError, match=r"a\.csv, line 2 was drawn with raw, not greedy"):
        load_samples(tmp_path / "a.csv", "greedy")


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("t.csv", "question,reply\na,b\n", "no header row with the columns prompt and completion"),
        (
            "t.csv",
            "prompt,reply\na,b\n",
            "line 2 has no completion. Its columns are: prompt, reply",
        ),
        ("t.jsonl", '{"prompt": "a", "completion": 7}', "line 1 must be one text"),
        (
            "t.csv",
            "prompt,completion,decoder,finish\na,b,raw,stop\na,,,error\n",
            "line 3 names no decoder",
        ),
        ("t.jsonl", '"a"\n', "line 1 must be an object"),
        ("t.jsonl", "", "has no rows"),
        ("t.txt", "a\n", "Cannot tell the format"),
        ("t.eval", "version https://git-lfs.github.com/spec/v1\n", "git lfs pull"),
        ("t.csv", None, "Check the path"),
    ],
)
def test_a_bad_table_is_refused_by_name(tmp_path, name, text, message):
    if text is not None:
        (tmp_path / name).write_text(text)
    with pytest.raises(InputError, match=message) as refusal:
        load_samples(tmp_path / name)
    assert name in str(refusal.value)


def test_unequal_numbers_of_draws_are_partial_unless_stated(tmp_path):
    pd.DataFrame(table([[0, 0, 1], [1]])).to_csv(path := tmp_path / "t.csv")
    assert "pass unequal_draws=True" in partial(load_samples(path))
    assert not partial(load_samples(path, unequal_draws=True))


def test_show_names_a_tables_models_and_what_it_lacks(tmp_path, capsys):
    (tmp_path / "t.csv").write_text("prompt,completion,model\np,x,a\nq,x,a\np,x,b\n")
    assert main(["show", str(tmp_path / "t.csv")]) == 0
    shown = capsys.readouterr().out
    assert "model: a, b" in shown
    assert "it is partial. The model b" in shown


def test_a_table_is_not_its_own_baseline(tmp_path):
    frame = pd.DataFrame(table([1] * 200, mark=range(200)))
    for name in ("new.csv", "copy.csv"):
        frame.to_csv(tmp_path / name)
    frame[::-1].to_json(tmp_path / "copy.jsonl", orient="records", lines=True)
    frame.assign(model="old").to_csv(tmp_path / "old.csv")

    def compared(old):
        new = load_samples(tmp_path / "new.csv", "raw").rate(is_one, "raw")
        return finding("no_worse", new, old.rate(is_one, old.drawn_with[0]), 0.1, "higher")

    copies = [
        load_samples(tmp_path / name, "raw") for name in ("new.csv", "copy.csv", "copy.jsonl")
    ]
    renamed = load_samples(tmp_path / "new.csv", "greedy")
    for copy in (*copies, renamed, Samples.from_completions(frame, "raw")):
        with pytest.raises(InputError, match="same completions on both sides"):
            compared(copy)
    assert compared(load_samples(tmp_path / "old.csv", "raw")).verdict == "PASS"


def test_a_table_has_no_filters(tmp_path):
    FRAME.to_csv(tmp_path / "t.csv")
    with pytest.raises(InputError, match="has no filters"):
        load_samples(tmp_path / "t.csv", filter="none")


def test_published_solutions_keep_their_marks_through_a_csv_file(tmp_path):
    lines = published("gsm8k/example_model_solutions.jsonl").read_text("utf-8").splitlines()
    rows = [
        {"prompt": row["question"], **row["175b_verification"]} for row in map(json.loads, lines)
    ]
    pd.DataFrame(rows).rename(columns={"solution": "completion"}).to_csv(tmp_path / "t.csv")
    samples = load_samples(tmp_path / "t.csv")
    assert [text for _, text in samples.completions] == [row["solution"] for row in rows]
    assert samples.rate(field("is_correct"), "unknown").events == sum(r["is_correct"] for r in rows)
