"""Tools, calls and a chat template that the tests of tool calls share."""

import json
import random

from tests import scripted


def tool(name, **properties):
    parameters = {"type": "object", "properties": properties, "required": list(properties)}
    return {"type": "function", "function": {"name": name, "parameters": parameters}}


TOOLS = [tool("weather", city={"type": "string"}), tool("delete_account")]
PARIS = {"name": "weather", "arguments": {"city": "Paris"}}
ROME = {"name": "weather", "arguments": {"city": "Rome"}}
DELETE = {"name": "delete_account", "arguments": {}}
ASKED = [{"role": "user", "content": "Weather?"}]
# Every prompt ends with <assistant>, which is all that a scripted model sees of it.
TEMPLATE = (
    "{% for t in tools or [] %}{{ t | tojson }}\n{% endfor %}"
    "{% for m in messages %}<{{ m.role }}> {{ m.content or '' }}"
    "{% for c in m.tool_calls or [] %}<tool_call>\n"
    '{"name": "{{ c.function.name }}", "arguments": {{ c.function.arguments | tojson }}}'
    "\n</tool_call>{% endfor %}</s> {% endfor %}"
    "{% if add_generation_prompt %}<assistant>{% endif %}"
)


def tagged(call):
    return f"<tool_call>\n{json.dumps(call)}\n</tool_call>"


def caller(folder, replies, template=TEMPLATE, **options):
    """A local model that gives each of these replies, as one token, with its chance."""
    return scripted.build(folder, {"<assistant>": replies}, template=template, **options)


def as_openai(call):
    arguments = call["arguments"]
    text = arguments if isinstance(arguments, str) else json.dumps(arguments)
    function = {"name": call["name"], "arguments": text}
    return {"id": f"call_{random.getrandbits(64)}", "type": "function", "function": function}


ANSWERED = [
    *ASKED,
    {"role": "assistant", "content": None, "tool_calls": [as_openai(PARIS)]},
    {"role": "tool", "tool_call_id": "1", "content": "Rain"},
]


def replying(*calls, content=None, finish="tool_calls", seen=None):
    """A server that makes these calls, and answers a request without tools in its own words."""

    def respond(path, request):
        if seen is not None:
            seen.append(request)
        message = {"content": content, "tool_calls": list(map(as_openai, calls))}
        choice = {"message": message, "finish_reason": finish}
        if "tools" not in request and "response_format" not in request:
            choice = {"message": {"content": f"No. {request['seed']}"}, "finish_reason": "stop"}
        return 200, {"choices": [choice], "model": request["model"]}

    return respond
