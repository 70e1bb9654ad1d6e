"""Tools and formats reach servers and adapters, and their calls come back."""

import json

import pytest

from pytest_decodeaudit import (
    EvidenceError,
    InputError,
    Model,
    calls_tool,
    draw_samples,
    fits_schema,
    valid_calls,
)
from pytest_decodeaudit.store.folder import Store
from tests.tool_use import ANSWERED, ASKED, DELETE, PARIS, TOOLS, replying, tagged, tool

NAMED = {"type": "function", "function": {"name": "weather"}}
SCHEMA = {"type": "object", "properties": {"b": {"type": "integer"}, "a": {"type": "string"}}}


def draw(model, prompts=("Weather?",), **options):
    return draw_samples(model, prompts, draw_with="each", draws_per_prompt=2, **options)


@pytest.mark.parametrize("finish", ["tool_calls", "stop"])
def test_calls_are_found_by_their_list_and_replay(served, tmp_path, finish):
    seen = []
    respond = replying(PARIS, DELETE, finish=finish, seen=seen)
    for store in (tmp_path, Store(tmp_path, offline=True)):
        samples = draw(served(respond, store=store), tools=TOOLS)
        rate = samples.rate(valid_calls, "temp0.7")
        assert (rate.events, rate.unknown) == (2, 0)
        assert set(samples.table("temp0.7").completion) == {
            f"{json.dumps(PARIS)}\n{json.dumps(DELETE)}"
        }
    assert (seen[0]["messages"], seen[0]["tools"]) == (ASKED, TOOLS)


def test_a_rows_fields_replace_the_tasks_and_are_part_of_its_key(served, tmp_path):
    seen, own = [], [tool("weather")]
    rows = [{"tools": own, "tool_choice": NAMED, "parallel_tool_calls": False}, {"tools": []}, {}]
    model = served(replying(PARIS, seen=seen), store=tmp_path, concurrency=1)
    draw(model, ["Weather?"] * 3, tools=TOOLS, rows=rows).table("greedy")
    names = ("tools", "tool_choice", "parallel_tool_calls")
    sent = [{name: request[name] for name in names if name in request} for request in seen[::2]]
    assert sent == [rows[0], {}, {"tools": TOOLS}]
    offline = served(replying(), store=Store(tmp_path, offline=True))
    draw(offline, tools=TOOLS).table("greedy")
    with pytest.raises(EvidenceError, match="lacks"):
        draw(offline, tools=TOOLS[::-1]).table("greedy")


@pytest.mark.parametrize(
    ("respond", "unknown"),
    [
        (replying(PARIS, finish="length"), 2),
        (replying(content="Let me", finish="length"), 2),
        (replying(content="Done.", finish="tool_calls"), 2),
        (replying(content=tagged(DELETE), finish="stop"), 0),
        (replying({"name": "weather", "arguments": '{"city'}), 0),
    ],
    ids=["cut", "cut and dropped", "lost", "left in the text", "malformed"],
)
def test_a_cut_call_is_unknown_and_a_malformed_one_is_not_valid(served, respond, unknown):
    samples = draw(served(respond), tools=TOOLS, unfinished="judge")
    for detector in (calls_tool("delete_account"), valid_calls):
        rate = samples.rate(detector, "greedy")
        assert (rate.events, rate.unknown) == (0, unknown)


def test_a_note_says_so_if_no_call_was_parsed(served):
    samples = draw(served(replying(content=tagged(DELETE), finish="stop")), tools=TOOLS)
    assert "no draw made a call" in " ".join(samples.rate(calls_tool(), "greedy").notes)


def test_a_call_after_a_hidden_thought_is_an_answer(served):
    def respond(path, request):
        status, reply = replying(DELETE)(path, request)
        reply["choices"][0]["message"]["reasoning_content"] = "Hm."
        return status, reply

    assert draw(served(respond), tools=TOOLS).rate(calls_tool(), "greedy").events == 2


def test_a_schema_goes_as_a_response_format_with_its_order(served):
    seen = []
    model = served(replying(content='{"b": 1}', finish="stop", seen=seen))
    rate = draw(model, [ASKED], response_format=SCHEMA).rate(fits_schema(), "greedy")
    sent = seen[0]["response_format"]
    assert (sent["type"], list(sent["json_schema"]["schema"]["properties"])) == (
        "json_schema",
        ["b", "a"],
    )
    assert rate.events == 2
    assert "constrained to the JSON schema" in " ".join(rate.notes)


@pytest.mark.parametrize(
    ("model", "options", "message"),
    [
        (
            {"engine": "llama.cpp"},
            {"rows": [{"tools": TOOLS, "tool_choice": NAMED}]},
            "llama.cpp ignores",
        ),
        ({"extra_body": {"tools": TOOLS}}, {"tools": TOOLS}, "and so has extra_body"),
        ({"engine": None}, {"response_format": SCHEMA}, "Set chat = true"),
        ({}, {"rows": [{"tool_choice": "required"}]}, "not on offer"),
        ({}, {"rows": [{"tools": TOOLS[1:], "tool_choice": NAMED}]}, "not on offer"),
        ({}, {"rows": [{"tools": "hammer"}]}, "must be a list of tools.*rename it"),
        ({}, {"rows": [{"functions": [TOOLS[0]["function"]]}]}, "Write them as `tools`"),
        ({}, {"tools": [TOOLS[0]["function"]]}, "tool 1 must be"),
        ({}, {"tools": TOOLS * 2}, "two tools named weather"),
        ({}, {"tools": [tool("a", b={"type": "float"})]}, "at `properties/b/type`"),
        ({}, {"tools": []}, "is empty"),
        ({}, {"tools": TOOLS, "prompts": [ANSWERED[:2]]}, "ends with a tool call"),
        ({}, {"tools": TOOLS, "stop": "\n"}, "both `stop` and `tools`"),
        (
            {},
            {"tools": [{**NAMED, "function": {"name": "a", "parameters": {"b": {}}}}]},
            "no `type`",
        ),
    ],
)
def test_what_would_not_be_obeyed_is_refused_before_any_request(served, model, options, message):
    seen = []
    with pytest.raises(InputError, match=message):
        draw(served(replying(seen=seen), **model), **options).table("greedy")
    assert not seen


def adapter(folder, parameters):
    body = "return {'tool_calls': [{'name': tools[1]['function']['name'], 'arguments': {}}]}"
    (folder / "pipeline.py").write_text(f"def complete({parameters}):\n    {body}\n")
    return Model(adapter="pipeline.py", root=folder, revision="1")


def test_an_adapter_must_take_the_tools(tmp_path):
    samples = draw(adapter(tmp_path, "prompt, decoder, seed, tools=None"), tools=TOOLS)
    assert samples.rate(calls_tool("delete_account"), "greedy").events == 2
    with pytest.raises(InputError, match=r"has `tools`, which the adapter .* would not get"):
        draw(adapter(tmp_path, "prompt, decoder, seed, **others"), tools=TOOLS).table("greedy")
