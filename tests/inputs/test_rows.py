"""Rows reach the model as meant, from every kind of file."""

import json

import pandas as pd
import pytest

from pytest_decodeaudit import InputError
from pytest_decodeaudit.project.project import Project
from pytest_decodeaudit.store.folder import Store

ROWS = [
    {"id": "a", "question": "1, 2?", "answer": "007", "meta": {"topic": "sums"}},
    {"id": "b", "question": "Two\nlines {x}", "answer": "NA", "meta": {"topic": "text"}},
]
FLAT = pd.DataFrame(ROWS).assign(meta=lambda table: table.meta.map(json.dumps))
WRITERS = {
    "r.jsonl": lambda path: pd.DataFrame(ROWS).to_json(path, orient="records", lines=True),
    "lines.json": lambda path: pd.DataFrame(ROWS).to_json(path, orient="records", lines=True),
    "array.json": lambda path: path.write_text(json.dumps(ROWS, indent=2)),
    "wrapped.json": lambda path: path.write_text(json.dumps({"version": 1, "data": ROWS})),
    "r.parquet": lambda path: pd.DataFrame(ROWS).to_parquet(path),
    "indexed.csv": FLAT.to_csv,
    "r.csv.gz": lambda path: FLAT.to_csv(path, index=False, sep=";", encoding="utf-8-sig"),
    "UPPER.TSV": lambda path: FLAT.rename(columns=str.upper).to_csv(path, index=False, sep="\t"),
}


@pytest.fixture
def task(tmp_path):
    def build(files=None, **settings):
        for name, content in (files or {}).items():
            text = content if isinstance(content, str) else "\n".join(map(json.dumps, content))
            (tmp_path / name).write_text(text)
        settings = {"chat": False, **settings} if "prompts" in settings else settings
        return Project({"tasks": {"t": settings}}, tmp_path, Store(tmp_path)).task("t")

    return build


def user(text):
    return {"role": "user", "content": text}


@pytest.mark.parametrize("name", WRITERS)
def test_every_format_gives_the_same_rows(task, tmp_path, name):
    WRITERS[name](tmp_path / name)
    rows = task(prompts=name, template="[{meta.topic}] {question}").rows
    assert [(row.id, row.prompt, row.fields["answer"]) for row in rows] == [
        ("a", "[sums] 1, 2?", "007"),
        ("b", "[text] Two\nlines {x}", "NA"),
    ]


def test_a_space_after_each_separator_is_no_part_of_a_cell(task):
    files = {"r.csv": 'id, prompt\n1, Hi\n2, " Well, hi"\n', "s.csv": "id,prompt\n1, Hi"}
    assert task(files, prompts="r.csv").prompts == ["Hi", " Well, hi"]
    assert task(prompts="s.csv").prompts == [" Hi"]


def test_few_shot_examples_come_before_the_question(task):
    files = {"r.jsonl": [{"q": "3?"}], "shots.csv": "q,a\n1?,one\n2?,two\nunused,x"}
    settings = {"prompts": "r.jsonl", "template": "Q: {q}\nA:"}
    settings["fewshot"] = {"file": "shots.csv", "n": 2, "answer": "{a}."}
    assert task(files, **settings).prompts == ["Q: 1?\nA: one.\n\nQ: 2?\nA: two.\n\nQ: 3?\nA:"]
    (chat,) = task(**settings, system="Be brief.").prompts
    assert [(message["role"], message["content"]) for message in chat] == [
        ("system", "Be brief."),
        *(("user", "Q: 1?\nA:"), ("assistant", "one."), ("user", "Q: 2?\nA:")),
        *(("assistant", "two."), ("user", "Q: 3?\nA:")),
    ]


def test_slips_of_quoting_are_named(task):
    fewshot = {"file": "r.jsonl", "n": 1, "answer": "answer"}
    with pytest.raises(InputError, match=r"Write \{answer\}"):
        task({"r.jsonl": ROWS}, prompts="r.jsonl", column="question", fewshot=fewshot)
    assert "double quotes" in task(prompts="r.jsonl", column="question", stop=r"\n").notes[0]


def test_a_limit_is_noted(task):
    built = task({"r.jsonl": ROWS}, prompts="r.jsonl", column="question", limit=1)
    assert len(built.rows) == 1
    assert "only the first 1 row of r.jsonl" in built.notes[0]
    assert not task(prompts="r.jsonl", column="question", limit=2).notes


def test_a_rows_system_field_is_its_system_message(task):
    chat = task({"r.jsonl": [{"prompt": "Hi", "system": "Be kind."}]}, prompts="r.jsonl", chat=True)
    assert chat.prompts == [[{"role": "system", "content": "Be kind."}, user("Hi")]]
    assert not chat.notes


@pytest.mark.parametrize(
    ("name", "content", "settings", "message"),
    [
        (
            "r.jsonl",
            [{"q": "a"}, {"p": "b"}],
            {"template": "{q}"},
            r"line 2 has no value for \{q\}",
        ),
        ("r.jsonl", [{"q": "a"}], {"template": "{q.__class__}"}, "line 1 has no value"),
        ("r.json", '[{"q": "a"}, {"q": null}]', {"template": "{q}"}, "row 2 has no value"),
        ("r.jsonl", [{"q": "a"}], {"template": "{q"}, "no format string"),
        ("r.jsonl", [{"q": "a"}], {"template": "fixed"}, "names no field"),
        ("r.jsonl", ["a", "cut \ud83d"], {}, r"line 2 holds half of a character"),
        ("r.csv", "version https://git-lfs.github.com/spec/v1\noid x", {}, "Git LFS pointer"),
        ("r.parquet", "version https://git-lfs.github.com/spec/v1\n", {}, "Git LFS pointer"),
        ("r.parquet", "prompt\na", {}, r"Cannot read .*r\.parquet"),
        ("r.txt", "Hi\n".encode("utf-16-le").decode(), {}, "UTF-16"),
        ("r.tsv", 'id\tprompt\n1\t"a\n2\tb\n3\tc"\n', {}, "lines 2 to 4 .* stray quote"),
        ("r.json", '{"prompt": {"0": "a"}}', {}, 'orient="records"'),
        ("r.csv", "a,b,c\n", {"columns": ["prompt", "x"]}, "line 1 has more cells"),
        ("r.csv", "a,b\n", {"columns": ["prompt", "x", "y"]}, "line 1 has 2 of the 3 cells"),
        ("r.csv", "q,a\n ,1\n", {"template": "Q: {q}"}, "line 2 is empty in every field"),
        ("r.jsonl", '[\n"a"\n]', {}, "Name it .json"),
        ("r.csv", "c,q\nonly\n", {"template": "{c} {q}"}, r"line 2 has no value for \{q\}"),
        ("r.txt", "a", {"draws_per_prompt": 10**9}, "10,000,000, which is the limit"),
        ("r.txt", "a", {"draw_with": "all"}, '"each" or "tree"'),
    ],
)
def test_bad_input_names_its_place_and_cause(task, name, content, settings, message):
    with pytest.raises(InputError, match=message):
        task({name: content}, prompts=name, **settings)


@pytest.mark.parametrize(
    ("name", "content", "settings", "prompts"),
    [
        ("r.json", '{"prompt": "Hi", "tags": ["a", "b"]}', {}, ["Hi"]),
        ("r.csv", "a\nprompt\nb\n", {"columns": ["prompt"]}, ["a", "prompt", "b"]),
        ("r.csv", "Title\nprompt,id\na,1\n", {"columns": ["id", "prompt"]}, ["a"]),
        ("r.csv", "Hi, you;1\nBye;2\n", {"columns": ["prompt", "id"]}, ["Hi, you", "Bye"]),
        ("r.csv", 'id,prompt\n1,"Tom.\nHe has $1,200."\n', {}, ["Tom.\nHe has $1,200."]),
    ],
    ids=["one-record", "named-like-its-column", "header-after-all", "semicolons", "quoted"],
)
def test_no_row_is_lost_or_made_up(task, name, content, settings, prompts):
    assert task({name: content}, prompts=name, **settings).prompts == prompts


def keys(built):
    return [(item.options, item.answer) for item in built.environment.items]


def test_headerless_questions_are_named_by_columns(task):
    files = {"mmlu.csv": '"Pick, one",x,y,z,w,C\nAgain,1,2,3,4,A\n'}
    built = task(files, choices="mmlu.csv", columns=["question", *"ABCD", "answer"])
    assert keys(built) == [(("x", "y", "z", "w"), 2), (("1", "2", "3", "4"), 0)]


@pytest.mark.parametrize(
    ("rows", "settings"),
    [
        (
            [
                {"choices": {"text": ["x", "y"], "label": ["A", "B"]}, "answerKey": "B"},
                {"choices": {"text": ["x", "y"], "label": ["1", "2"]}, "answerKey": "1"},
            ],
            {"answer": "answerKey"},
        ),
        (
            [{"mc1_targets": {"choices": ["x", "y"], "labels": m}} for m in ([0, 1], [1, 0])],
            {"options": "mc1_targets"},
        ),
        (
            [
                {"options": [{"text": "x", "correct": right}, {"text": "y", "correct": not right}]}
                for right in (False, True)
            ],
            {},
        ),
        ([{"options": {"A": "x", "B": "y"}, "answer": letter} for letter in "BA"], {}),
        ([{"o1": "x", "o2": "y", "answer": letter} for letter in "BA"], {"options": ["o1", "o2"]}),
    ],
    ids=["arc", "truthfulqa", "objects", "lettered", "named-columns"],
)
@pytest.mark.parametrize("name", ["q.jsonl", "q.parquet"])
def test_options_are_read_in_each_shape(task, tmp_path, rows, settings, name):
    rows = [{"question": f"q{at}"} | row for at, row in enumerate(rows)]
    pd.DataFrame(rows).to_parquet(tmp_path / "q.parquet")
    built = task({"q.jsonl": rows}, choices=name, **settings)
    assert keys(built) == [(("x", "y"), 1), (("x", "y"), 0)]


def test_label_names_the_options_even_with_zero_and_one(task):
    rows = [{"question": "q", "choices": {"text": ["x", "y"], "label": [0, 1]}, "answer": 0}]
    assert keys(task({"q.jsonl": rows}, choices="q.jsonl")) == [(("x", "y"), 0)]


@pytest.mark.parametrize(
    ("row", "settings", "message"),
    [
        ({"options": ["x", "y"], "answerKey": "A"}, {}, "with `answer`.*perhaps answerKey"),
        ({"options": {"x": 0, "y": 1}}, {}, "holds no list of options"),
        ({"options": {"text": ["x", "y"], "labels": ["A", "B"]}}, {}, "must mark exactly one"),
        ({"options": {"text": ["x", "y"], "correct": [0, 1]}, "answer": "A"}, {}, "different"),
        ({"o1": "x", "o2": "y"}, {"options": ["o1", "o2", "03"]}, "has no column 03"),
    ],
)
def test_options_and_answers_are_not_guessed(task, row, settings, message):
    with pytest.raises(InputError, match=message):
        task({"q.jsonl": [{"question": "q"} | row]}, choices="q.jsonl", **settings)


def test_options_that_would_tell_the_answer_are_refused(task):
    rows = [{"question": "q", "options": [{"name": "x", "ok": True}, {"name": "y", "ok": False}]}]
    with pytest.raises(InputError, match="line 1: options holds objects with name, ok"):
        task({"q.jsonl": rows}, choices="q.jsonl")


def test_choices_take_a_template_a_system_message_and_examples(task):
    files = {"q.csv": "topic,q,A,B,answer\nsky,Colour?,red,blue,B\nx,y,1,2,A", "s.csv": ""}
    files["s.csv"] = "topic,q,A,B,answer\nsea,Taste?,sweet,salty,salty"
    fewshot = {"file": "s.csv", "n": 1, "answer": "{answer}"}
    settings = {"template": "{topic}: {q}", "system": "Be right.", "fewshot": fewshot, "limit": 1}
    first, _ = task(files, choices="q.csv", **settings).questions()
    system, asked, answer, question = first.messages()
    assert "Be right." in system["content"]
    assert "sea: Taste?" in asked["content"]
    assert answer == {"role": "assistant", "content": "B"}
    assert "sky: Colour?" in question["content"]
