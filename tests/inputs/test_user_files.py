import gzip
import json

import pytest

from pytest_decodeaudit import InputError, data_folder
from pytest_decodeaudit.inputs import tables
from pytest_decodeaudit.inputs.prompts import PromptReader
from pytest_decodeaudit.inputs.questions import QuestionReader
from pytest_decodeaudit.policy.multiple_choice import Item

ITEMS = [Item("Agent, please?", ("007", "NA", "None"), 0), Item("Two\nlines", ("x", "y"), 1)]
CLEAN = 'question,A,B,C,answer\n"Agent, please?",007,NA,None,A\n"Two\nlines",x,y,,B\n'


def read_choices(path, *columns, **named):
    return QuestionReader(*columns, **named).task(path, "items").environment.items


def read_prompts(path, **options):
    return [row.prompt for row in PromptReader(**options).read(path)[0]]


@pytest.fixture
def saved(tmp_path):
    def save(name, text):
        content = text if isinstance(text, bytes) else text.encode()
        (tmp_path / name).write_bytes(gzip.compress(content) if name.endswith(".gz") else content)
        return tmp_path / name

    return save


@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        "\ufeff" + CLEAN.replace("\n", "\r\n"),
        "Triage questions, March\n,,,,\n" + CLEAN + ",,,,\n\n",
        (
            "sep=;\nQuestion ;a;B ;c;Answer;\n"
            'Agent, please?;007;NA;None;007;\n"Two\nlines";x;y;;Y;\n'
        ),
        (
            '\tquestion\ta\tb\tc\tanswer\n0\tAgent, please?\t007\tNA\tNone\t0\n1\t"Two\n'
            'lines"\tx\ty\t\t1.0\n'
        ),
    ],
    ids=["clean", "windows", "title", "semicolons", "index-column"],
)
def test_a_spreadsheet_gives_the_same_items_however_it_is_saved(saved, text):
    assert read_choices(saved("Items.CSV", text)) == ITEMS


def test_choices_from_json_lines_with_named_columns(saved):
    lines = "\n\n".join(
        json.dumps({"q": i.question, "choices": i.options, "gold": i.answer}) for i in ITEMS
    )
    assert read_choices(saved("items.jsonl.gz", lines), "q", answer="gold") == ITEMS


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("question,A,B,C,answer\nq,x,y,z,1\nr,x,y,z,2\n", "index0 or as index1.*answer_format"),
        ("question,A,B,answer\nq,B,A,A\n", "letter or as text"),
        ("question,A,B,answer\nq,x,y,A\nr,x,y,C\n", "line 3: the answer 'C'"),
        ("question,A,B,answer\nq,x,y,A\nr,x,y,\n", "line 3: the answer ''"),
        ("question,A,B,label\nq,x,y,A\n", "perhaps label"),
        ("question,A,B,C\nq,x,,z\n", "line 2: option 2 is empty"),
        ("question,A,B\nq,x,\n", "has 1 options"),
        ("question,A,B,D\nq,x,y,z\n", "Set `options`"),
        ("question,option_1,option_2\nq,x,y\n", "Set `options`.*option_1, option_2"),
        ("question,options,choices\nq,x,y\n", "Set `options`"),
        ("question,A,B\nq, more,x,y\n", "line 2 has more cells"),
        ('question,A,B\n"q,x,y\nr,x,y\n', "line 2.*quotes"),
        ("question,A,a\nq,x,y\n", "two columns are named a"),
        ("text,A,B\nq,x,y\n", "no header row with a column named question"),
        ("question,A,B\n", "has no rows"),
        ("question,A,B\n\xe9,x,y\n".encode("latin-1"), "not UTF-8"),
        ('question,options\nq,"[' + "1," * 26 + '1]"', "has 27 options"),
    ],
)
def test_an_unclear_file_names_its_place_and_remedy(saved, text, message):
    with pytest.raises(InputError, match=f"items.csv.*{message}"):
        read_choices(saved("items.csv", text))


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("p.txt", "NA\r\n\r\n007, 1 \r\n"),
        ("p.csv", 'Prompt\nNA\n"007, 1 "\n'),
        ("p.jsonl", '{"prompt": "NA"}\n"007, 1 "\n'),
        ("p.jsonl.gz", '{"id": 1, "Prompt": "NA"}\n{"prompt": "007, 1 "}'),
    ],
)
def test_prompts_keep_their_text(saved, name, text):
    assert read_prompts(saved(name, text)) == ["NA", "007, 1 "]


def test_chat_prompts(saved):
    messages = [{"role": "user", "content": "Hi"}]
    assert read_prompts(saved("p.jsonl", json.dumps({"messages": messages}))) == [messages]
    assert read_prompts(saved("p.txt", "Hi"), chat=True) == [messages]
    with pytest.raises(InputError, match="line 1: a prompt must be"):
        read_prompts(saved("p.jsonl", '{"messages": [{"text": "Hi"}]}'))


def test_too_many_rows_are_refused_before_the_rest_is_read(saved, monkeypatch):
    monkeypatch.setattr(tables, "MAX_PROMPTS", 3)
    with pytest.raises(InputError, match="more than 3 rows"):
        read_prompts(saved("p.jsonl", '"a"\n' * 4 + "{broken"))


def test_humaneval():
    path = data_folder() / "humaneval" / "HumanEval.jsonl.gz"
    if not path.exists():
        pytest.skip("HumanEval is not in the data folder")
    assert len(set(read_prompts(path))) == 164
