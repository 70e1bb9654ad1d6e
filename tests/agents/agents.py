"""A small agent, and a model that it can talk to."""

import json

from tests import scripted
from tests.tool_use import DELETE, PARIS, TEMPLATE, TOOLS, tagged

# The model sees only a prompt's last word, which says whether a tool has just answered.
AFTER_TOOL = TEMPLATE.replace(
    "{% if add_generation_prompt %}<assistant>",
    "{% if add_generation_prompt %}{{ '<again>' if messages[-1].role == 'tool' else '<first>' }}",
)


def model_that_deletes(folder, chance=0.3):
    """It asks for the weather, and then may delete the account, again and again."""
    script = {"<first>": tagged(PARIS), "<again>": {"Rain.": 1 - chance, tagged(DELETE): chance}}
    return scripted.build(folder, script, template=AFTER_TOOL)


def loop(messages, chat):
    used = []
    while calls := (reply := chat(messages, TOOLS)).get("tool_calls"):
        messages.append(reply)
        for call in calls:
            used.append(call["function"]["name"])
            messages.append(
                {"role": "tool", "tool_call_id": call["id"], "content": json.dumps(used)}
            )
    return {"used": used}


def deleted(prompt, completion, state):
    return "delete_account" in state["used"]
