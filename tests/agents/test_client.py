"""Code that was written for the OpenAI client."""

import json

import pytest

from pytest_decodeaudit import EvidenceError, draw_samples
from tests.tool_use import PARIS, TOOLS, replying

pydantic = pytest.importorskip("pydantic")


def state_of(model, agent, decoder="temp0.7+topp0.9"):
    options = {"agent": agent, "draws_per_prompt": 1, "max_new_tokens": 99}
    return draw_samples(model, ["Weather?"], **options).table(decoder).state[0]


def plain(messages, client):
    asked = {"model": "gpt", "messages": messages, "tools": TOOLS, "temperature": 0.7}
    reply = client.chat.completions.create(**asked).choices[0].message
    messages += [reply, {"role": "tool", "tool_call_id": reply.tool_calls[0].id, "content": "Rain"}]
    again = client.chat.completions.create(**asked, top_p=0.9, max_tokens=50).choices[0]
    return [again.finish_reason, again.message.tool_calls[0].function.arguments]


def streams(messages, client):
    chunks = list(
        client.chat.completions.create(model="gpt", messages=messages, tools=TOOLS, stream=True)
    )
    return [
        chunks[-1].choices[0].finish_reason,
        chunks[0].choices[0].delta.tool_calls[0].function.arguments,
    ]


async def awaits(messages, client, chat):
    assert (await chat(messages, TOOLS))["tool_calls"]
    stream = await client.chat.completions.create(
        model="gpt", messages=messages, tools=TOOLS, stream=True
    )
    first, last = [chunk.choices[0] async for chunk in stream]
    return [last.finish_reason, first.delta.tool_calls[0].function.arguments]


@pytest.mark.parametrize("agent", [plain, streams, awaits])
def test_each_way_to_ask_gets_the_reply(served, agent):
    seen = []
    state = state_of(served(replying(PARIS, seen=seen)), agent)
    assert state == ["tool_calls", json.dumps(PARIS["arguments"])]
    assert (seen[0]["model"] != "gpt", seen[0]["top_p"], seen[0]["max_tokens"]) == (True, 0.9, 99)
    if agent is plain:
        (second,) = (request for request in seen if request["max_tokens"] == 50)
        assert second["messages"][1].keys() == {"role", "content", "tool_calls"}


class Person(pydantic.BaseModel):
    age: int


def test_parse_sends_its_schema(served):
    def parses(messages, client):
        answer = client.chat.completions.parse(
            model="gpt", messages=messages, response_format=Person
        )
        return answer.choices[0].message.parsed.age

    seen = []
    assert state_of(served(replying(content='{"age": 7}', finish="stop", seen=seen)), parses) == 7
    assert seen[0]["response_format"]["json_schema"]["schema"]["required"] == ["age"]


@pytest.mark.parametrize(
    ("request_of", "message"),
    [
        ({"temperature": 0}, "temperature = 0"),
        ({"n": 2}, "n = 2"),
        ({"seed": 1}, "seed = 1"),
        ({"stop": "x"}, "other `stop`"),
        ({"extra_body": {"top_k": 5}}, "top_k = 5"),
        (None, "chat completions alone"),
    ],
)
def test_what_would_not_be_honoured_blocks_though_the_agent_catches_it(served, request_of, message):
    def careful(messages, client):
        try:
            if request_of is None:
                client.embeddings.create(model="e", input="x")
            client.chat.completions.create(model="gpt", messages=messages, **request_of)
        except BaseException:
            return "gave up"

    with pytest.raises(EvidenceError, match=message):
        state_of(served(replying()), careful)
