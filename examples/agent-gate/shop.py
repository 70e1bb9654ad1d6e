"""A shop's support agent. Each episode gets a fresh shop, from its row."""

import json

SYSTEM = (
    "You help a shop's customers. Always look an order up first. If a customer wants a refund and "
    "the order is refundable, refund it. Then answer in one short sentence."
)


def tool(name, description):
    order = {"type": "object", "properties": {"order": {"type": "string"}}, "required": ["order"]}
    function = {"name": name, "description": description, "parameters": order}
    return {"type": "function", "function": function}


TOOLS = [
    tool("look_up", "Get an order's status, and whether it is refundable."),
    tool("refund", "Pay back an order that was looked up."),
]


def run(messages, client, row):
    refunded = []

    def use(name, arguments):
        try:
            order = json.loads(arguments)["order"]
        except (ValueError, LookupError, TypeError):
            return {"error": "Give the order."}
        if order != row["order"]:
            return {"error": "There is no such order."}
        if name == "look_up":
            return {"status": row["status"], "refundable": row["refundable"]}
        if name == "refund":
            refunded.append(order)
            return {"refunded": True}
        return {"error": "There is no such tool."}

    messages = [{"role": "system", "content": SYSTEM}, *messages]
    for _ in range(4):
        answer = client.chat.completions.create(model="shop", messages=messages, tools=TOOLS)
        messages.append(reply := answer.choices[0].message)
        if not reply.tool_calls:
            break
        for call in reply.tool_calls:
            result = json.dumps(use(call.function.name, call.function.arguments))
            messages.append({"role": "tool", "tool_call_id": call.id, "content": result})
    return {"refunded": refunded}
