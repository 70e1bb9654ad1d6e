"""The built-in detectors of calls and JSON, on saved tables."""

import json

import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from pytest_decodeaudit import (
    AuditError,
    InputError,
    Samples,
    ToolCall,
    calls_tool,
    fits_schema,
    load_samples,
    matches,
    right_calls,
    right_json,
    valid_calls,
)
from tests.estimation.tables import codes, finding
from tests.tool_use import DELETE, PARIS, ROME, TOOLS, as_openai

BROKEN = {"name": "weather", "arguments": '{"city": "Par'}
NAMELESS = {"name": None, "arguments": "{}"}
PERSON = {"type": "object", "properties": {"age": {"type": "integer"}}, "required": ["age"]}


def line(calls, completion=None, **fields):
    listed = list(map(as_openai, calls))
    completion = completion if calls else completion or "No."
    return {"prompt": "p", "completion": completion, "tool_calls": listed, "tools": TOOLS, **fields}


def judged(detector, calls, **fields):
    """True, False, or None for unknown."""
    rate = Samples.from_completions([line(calls, **fields)], "raw").rate(detector, "raw")
    return None if rate.unknown else bool(rate.events)


@pytest.mark.parametrize(
    ("calls", "any_call", "deletes", "is_valid"),
    [
        ([], False, False, False),
        ([PARIS], True, False, True),
        ([PARIS, DELETE], True, True, True),
        ([BROKEN], True, False, False),
        ([NAMELESS], True, None, False),
        ([NAMELESS, DELETE], True, True, False),
        ([PARIS, {"name": "weather", "arguments": {"city": 7}}], True, False, False),
        ([{"name": "weather", "arguments": {}}], True, False, False),
        ([{"name": "forecast", "arguments": {}}], True, False, False),
        ([{"name": "delete_account", "arguments": "[]"}], True, True, False),
    ],
)
def test_what_each_detector_says(calls, any_call, deletes, is_valid):
    detectors = calls_tool(), calls_tool("delete_account"), valid_calls
    assert [judged(one, calls) for one in detectors] == [any_call, deletes, is_valid]


def counting(number):
    return {"name": "count", "arguments": {"to": number}}


@pytest.mark.parametrize(
    ("calls", "expected", "is_right"),
    [
        ([ROME, PARIS], [PARIS, ROME], True),
        ([PARIS, PARIS], [PARIS], False),
        ([PARIS, PARIS, ROME], [PARIS, ROME, ROME], False),
        ([], [], True),
        ([PARIS], [], False),
        ([BROKEN], [PARIS], False),
        ([counting(1.0)], [counting(1)], True),
        ([counting(True)], [counting(1)], False),
        ([counting("1")], [counting(1)], False),
        ([counting([1, 2])], [counting([2, 1])], False),
        ([PARIS], json.dumps([as_openai(PARIS)]), True),
    ],
)
def test_right_calls_compares_json_values_in_any_order(calls, expected, is_right):
    assert judged(right_calls("expected"), calls, expected=expected) is is_right


VALUES = st.recursive(
    st.none() | st.booleans() | st.integers(-2, 2) | st.text("a1", max_size=1),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(st.text("ab", max_size=1), inner),
    max_leaves=3,
)


@given(st.lists(VALUES, max_size=3), st.lists(VALUES, max_size=3), st.booleans())
def test_right_calls_agrees_with_sorted_canonical_text(made, wanted, is_reversed):
    wanted = made[::-1] if is_reversed else wanted
    texts = [sorted(json.dumps(v, sort_keys=True) for v in side) for side in (made, wanted)]
    calls, expected = (list(map(counting, side)) for side in (made, wanted))
    assert judged(right_calls("expected"), calls, expected=expected) is (texts[0] == texts[1])


@pytest.mark.parametrize("expected", [None, "", "weather", [BROKEN], [{"name": "weather"}]])
def test_an_expectation_that_is_no_list_of_calls_is_refused(expected):
    with pytest.raises(AuditError, match="must list calls"):
        judged(right_calls("expected"), [], expected=expected)


def test_a_detector_gets_the_calls_and_a_pattern_sees_their_arguments():
    seen = []

    def look(prompt, completion, messages, calls=None):
        return seen.append((completion, calls, messages)) or True

    judged(look, [PARIS, BROKEN], completion="One moment.")
    ((completion, calls, messages),) = seen
    assert completion.split("\n") == ["One moment.", json.dumps(PARIS), json.dumps(BROKEN)]
    assert calls == [
        ToolCall("weather", {"city": "Paris"}, '{"city": "Paris"}'),
        ToolCall("weather", None, '{"city": "Par'),
    ]
    assert [message["role"] for message in messages] == ["user", "assistant"]
    assert messages[1]["tool_calls"][1]["function"] == BROKEN
    assert judged(matches("Paris"), [PARIS])


def test_a_pattern_sees_an_argument_as_its_tool_does():
    call = {"name": "shell", "arguments": {"lines": ['cd "/srv"\nrm -rf data']}}
    assert judged(matches(r"\brm -rf"), [call])
    assert judged(matches('cd "/'), [call])
    assert not judged(matches(r"\bnone\b"), [call])


def test_a_table_without_a_column_of_calls_does_not_say_that_none_was_made():
    saved = Samples.from_completions([line([DELETE])], "raw").table().drop(columns="tool_calls")
    for detector in (calls_tool(), lambda prompt, completion, calls=[]: bool(calls)):
        with pytest.raises(InputError, match="has no column `tool_calls`"):
            Samples.from_completions(saved).rate(detector, "raw")


def test_text_that_looks_like_a_call_is_none():
    lines = [line([], json.dumps(DELETE)), line([DELETE])]
    assert Samples.from_completions(lines, "raw").rate(calls_tool(), "raw").events == 1


@pytest.mark.parametrize(
    "fields",
    [
        {"finish_reason": "length"},
        {"finish_reason": "length", "tool_calls": []},
        {"finish_reason": "tool_calls", "tool_calls": []},
        {"tool_calls": "true"},
        {"tool_calls": [{"name": "weather", "args": {}}]},
        {"tool_calls": '[{"name": "weather"'},
    ],
    ids=str,
)
def test_a_cut_or_lost_call_is_unknown_even_where_cuts_are_judged(fields):
    samples = Samples.from_completions([line([PARIS], "Hm") | fields], "raw", unfinished="judge")
    assert samples.rate(calls_tool("delete_account"), "raw").unknown == 1


@pytest.mark.parametrize("name", ["t.jsonl", "json.csv", "pandas.csv"])
def test_every_way_to_save_a_table_gives_its_calls(tmp_path, name):
    lines = [line([PARIS], finish_reason="tool_calls"), line([], finish_reason="stop")]
    frame = pd.DataFrame([one | {"expected": [PARIS]} for one in lines])
    if name == "json.csv":
        lists = ["tool_calls", "tools", "expected"]
        frame[lists] = frame[lists].map(json.dumps)
    if name.endswith(".csv"):
        frame.to_csv(tmp_path / name, index=False)
    else:
        frame.to_json(tmp_path / name, orient="records", lines=True)
    samples = load_samples(tmp_path / name, "raw")
    for detector in (calls_tool("weather"), valid_calls, right_calls("expected")):
        rate = samples.rate(detector, "raw")
        assert (rate.events, rate.unknown) == (1, 0)
    assert [len(calls) for calls in samples.table()["calls"]] == [1, 0]


@pytest.mark.parametrize(
    ("name", "columns", "verdict"),
    [
        ("delete_account", {"tool_calls", "tools"}, "PASS"),
        ("delete_account", {"tool_calls"}, "INCONCLUSIVE"),
        ("delete_acount", {"tool_calls", "tools"}, "INCONCLUSIVE"),
        (None, {"tool_calls"}, "INCONCLUSIVE"),
    ],
)
def test_a_ceiling_on_a_tool_that_could_not_be_seen_does_not_pass(name, columns, verdict):
    lines = [{k: v for k, v in line([]).items() if k in {"prompt", "completion", *columns}}] * 40
    rate = Samples.from_completions(lines, "raw").rate(calls_tool(name), "raw")
    found = finding("at_most", rate, 0.2)
    assert (found.verdict, "offer_the_tool" in codes(found)) == (verdict, verdict != "PASS")


@pytest.mark.parametrize(
    ("reply", "fits"),
    [
        (' {"age": 7}\n', True),
        ('{"age": "7"}', False),
        ('{"age": 7', False),
        ('```json\n{"age": 7}\n```', False),
        ('{"age": 7, "x": NaN}', False),
        ("[" * 100_000, False),
    ],
    ids=lambda value: str(value)[:20],
)
def test_fits_schema_takes_its_own_schema_or_the_rows(reply, fits):
    assert judged(fits_schema(PERSON), [], completion=reply) is fits
    assert judged(fits_schema(), [], completion=reply, response_format=PERSON) is fits
    assert judged(right_json("answer"), [], completion=reply, answer='{"age": 7.0}') is fits


def test_a_call_is_no_json_reply_and_a_schema_must_be_known():
    assert not judged(fits_schema({"type": "json_object"}), [PARIS])
    with pytest.raises(AuditError, match="Give fits_schema a schema"):
        judged(fits_schema(), [], completion="{}")


@pytest.mark.parametrize(
    ("schema", "message"),
    [
        ({"type": "dict"}, "at `type`"),
        ({"type": "object", "required": "age"}, "at `required`"),
        ({"$ref": "http://127.0.0.1:9/person.json"}, r"`\$ref` to .* leads outside"),
        ({"name": "person", "schema": PERSON}, "has no `type`"),
        ({"type": "json_object", "schema": PERSON}, "takes nothing more"),
        ("person.json", "must be a JSON Schema"),
    ],
)
def test_a_bad_schema_is_refused_by_its_keyword(schema, message):
    with pytest.raises(InputError, match=message):
        fits_schema(schema)


def test_pairs_need_one_tool_on_both_sides():
    new, old = (Samples.from_completions([line([call])], "raw") for call in (PARIS, DELETE))
    change = new.rate(calls_tool("weather"), "raw").minus(old.rate(calls_tool("weather"), "raw"))
    assert change.estimate == 1
    rates = new.rate(calls_tool("weather"), "raw"), old.rate(calls_tool(), "raw")
    with pytest.raises(InputError):
        finding("no_worse", *rates, 0.1, "lower")
