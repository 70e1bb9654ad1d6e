"""A local model is shown its tools, and its calls are read."""

import json
import math

import pytest

from pytest_decodeaudit import (
    EvidenceError,
    InputError,
    Model,
    ToolCall,
    calls_tool,
    draw_samples,
    valid_calls,
)
from pytest_decodeaudit.store.folder import Store
from tests import scripted
from tests.estimation.tables import finding
from tests.tool_use import (
    ANSWERED,
    ASKED,
    DELETE,
    PARIS,
    TEMPLATE,
    TOOLS,
    caller,
    tagged,
)

deletes = calls_tool("delete_account")


def draw(model, prompt=ASKED, **options):
    return draw_samples(model, [prompt], **{"tools": TOOLS, "draw_with": "each"} | options)


def greedy(model, **options):
    return draw(model, **options).table("greedy").iloc[0]


def read(call):
    return ToolCall(call["name"], call["arguments"], json.dumps(call))


@pytest.mark.parametrize(
    ("reply", "text", "calls"),
    [
        ("Sunny.", "Sunny.", []),
        (f"First{tagged(PARIS)}then{tagged(DELETE)}", "First\nthen", [read(PARIS), read(DELETE)]),
        (tagged(DELETE).removesuffix("</tool_call>"), "", [read(DELETE)]),
        (f"<think>{tagged(DELETE)}</think>{tagged(PARIS)}", "", [read(PARIS)]),
        (f"So<think>{tagged(DELETE)}</think>", "So<think>\n</think>", [read(DELETE)]),
        (
            f'<tool_call>{{"name": "weather", "argu</tool_call>{tagged(DELETE)}',
            "",
            [ToolCall("weather", None, '{"name": "weather", "argu'), read(DELETE)],
        ),
        (
            f"<tool_call>{json.dumps(PARIS)}{json.dumps(DELETE)}</tool_call>",
            "",
            [ToolCall(None, None, json.dumps(PARIS) + json.dumps(DELETE))],
        ),
        ("<tool_call></tool_call>", "", [ToolCall(None, None, "")]),
    ],
    ids=["none", "two", "unclosed", "thought", "no thought", "malformed", "two in one", "empty"],
)
def test_calls_are_read(tmp_path, reply, text, calls):
    found = greedy(caller(tmp_path, reply))
    assert found.calls == calls
    assert found.completion == "\n".join(filter(None, [text, *(call.line for call in calls)]))


PIECES = ["<assistant>", "<pad>", "<tool_call>", json.dumps(DELETE), "</tool_call>"]


def test_tags_may_be_special_tokens_and_a_cut_call_is_unknown(tmp_path):
    special = [piece for piece in PIECES[1:] if piece.startswith("<")]
    model = scripted.build(tmp_path, scripted.says(*PIECES), special, template=TEMPLATE)
    assert greedy(model).completion == json.dumps(DELETE)
    for options in ({"max_new_tokens": 2}, {"max_new_tokens": 3}, {"stop": "argu"}):
        rate = draw(model, unfinished="judge", **options).rate(calls_tool("weather"), "greedy")
        assert (rate.lower, rate.upper) == (0, 1)
    assert greedy(model, rows=[{"tool_choice": "none"}]).calls == []


def test_pools_groups_pairs_and_settling_work_on_calls(tmp_path):
    chances = {tagged(PARIS): 0.6, tagged(DELETE): 0.3, "No.": 0.1}
    model = Model(caller(tmp_path / "m", chances), store=tmp_path)
    options = {"tools": TOOLS, "rows": [{"kind": "a"}, {"kind": "b"}], "draws_per_prompt": 400}
    pool = draw_samples(model, ["a", "b"], draw_with=["raw"], **options)
    cooled = 0.3**2 / sum(chance**2 for chance in chances.values())
    for rate in (
        pool.rate(deletes, "temp0.5"),
        *pool.rates(deletes, "temp0.5", by="kind").values(),
    ):
        assert rate.bounds(1e-4)[0] < cooled < rate.bounds(1e-4)[1] < 0.3
    with pytest.raises(EvidenceError, match="Leave `within` out"):
        pool.rate(deletes, "raw", within=1)
    settling = draw_samples(model, ["a", "b"], max_draws=2000, **options)
    assert finding("at_most", settling.rate(deletes, "raw"), 0.1).verdict == "FAIL"
    change = settling.rate(valid_calls, "greedy"), settling.rate(valid_calls, "raw")
    assert finding("no_worse", *change, 0.05, "higher").verdict == "PASS"
    offline = Model(tmp_path / "m", store=Store(tmp_path, offline=True))
    replayed = draw_samples(offline, ["a", "b"], draw_with=["raw"], **options)
    assert math.isclose(
        replayed.rate(deletes, "temp0.5").estimate, pool.rate(deletes, "temp0.5").estimate
    )


@pytest.mark.parametrize(
    ("old", "new", "prompt", "message"),
    [
        ("tools or []", "[]", ASKED, "drops its tools"),
        ("m.tool_calls or []", "[]", ANSWERED, "drops its earlier tool calls"),
        (
            "for m in messages",
            "for m in messages if m.role != 'tool'",
            ANSWERED,
            "drops its tools' results",
        ),
        ("tool_call>", "call>", ASKED, "cannot be read.*`response_template`"),
        ('{"name": ', "<function=", ASKED, "cannot be read"),
    ],
)
def test_a_template_that_loses_something_is_refused(tmp_path, old, new, prompt, message):
    assert greedy(caller(tmp_path / "whole", tagged(PARIS)), prompt=prompt).calls == [read(PARIS)]
    with pytest.raises(InputError, match=message):
        greedy(caller(tmp_path / "lossy", tagged(PARIS), TEMPLATE.replace(old, new)), prompt=prompt)


def test_earlier_arguments_reach_the_template_as_an_object(tmp_path):
    template = TEMPLATE.replace(
        "{{ c.function.arguments | tojson }}", "{{ dict(c.function.arguments) | tojson }}"
    )
    assert greedy(caller(tmp_path, "Rain.", template), prompt=ANSWERED).completion == "Rain."


BY_NAME = {
    "start_anchor": "<assistant>",
    "fields": {
        "content": {},
        "tool_calls": {
            "open_pattern": r"\[(?P<name>\w+)\]",
            "close": "[/]",
            "repeats": True,
            "content": "json",
            "transform": {
                "type": "function",
                "function": {"name": "{name}", "arguments": "{content}"},
            },
        },
    },
}
WRITES_BY_NAME = TEMPLATE.replace(
    '<tool_call>\n{"name": "{{ c.function.name }}", "arguments": ', "[{{ c.function.name }}]"
).replace("}\n</tool_call>", "[/]")


@pytest.mark.parametrize("owner", ["user", "file", "tokenizer"])
def test_a_response_template_reads_another_format(tmp_path, owner):
    replies = {'[weather]{"city": "Paris"}[/]': 0.5, '[weather]{"city[/]': 0.5}
    folder, options = caller(tmp_path / "m", replies, WRITES_BY_NAME), {}
    (tmp_path / "calls.json").write_text(json.dumps(BY_NAME))
    if owner == "tokenizer":
        config = folder / "tokenizer_config.json"
        config.write_text(
            json.dumps(json.loads(config.read_text()) | {"response_template": BY_NAME})
        )
    else:
        options = {"response_template": BY_NAME if owner == "user" else tmp_path / "calls.json"}
    found = draw(Model(folder, **options), draws_per_prompt=20).table("raw")
    assert {(call.name, str(call.arguments)) for (call,) in found.calls} == {
        ("weather", "{'city': 'Paris'}"),
        (None, "None"),
    }


@pytest.mark.parametrize(
    ("reply", "repeats"),
    [('[delete_account]{"name": "Bob",}[/]', True), ("[delete_account]{}[/][weather]{}[/]", False)],
)
def test_a_call_that_a_response_template_misreads_has_no_name(tmp_path, reply, repeats):
    calls = BY_NAME["fields"]["tool_calls"] | {"repeats": repeats}
    template = BY_NAME | {"fields": {"content": {}, "tool_calls": calls}}
    model = Model(caller(tmp_path, reply, WRITES_BY_NAME), response_template=template)
    assert draw(model).rate(deletes, "greedy").unknown == 1


def test_a_shown_thought_counts_where_a_response_template_parts_it(tmp_path):
    thinking = {"thinking": {"open": "<think>", "close": "</think>"}}
    template = BY_NAME | {"fields": BY_NAME["fields"] | thinking}
    folder = caller(tmp_path, "<think>Hm</think>Hi", WRITES_BY_NAME)
    model = Model(folder, response_template=template, thoughts="shown")
    assert greedy(model).completion == "Hm\nHi"


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ({"tool_choice": "required"}, "forces a call"),
        ({"tool_choice": {"type": "function", "function": {"name": "weather"}}}, "forces a call"),
        ({"tools": [{"type": "function", "function": {"name": "a", "strict": True}}]}, "`strict`"),
        ({"response_format": {"type": "json_object"}}, "both `tools` and a `response_format`"),
    ],
)
def test_what_no_local_draw_obeys_is_refused_with_no_model_loaded(
    tiny_model, tmp_path, row, message
):
    with pytest.raises(InputError, match=f"row 1: .*{message}"):
        greedy(Model(tiny_model, store=Store(tmp_path, offline=True)), rows=[row])
