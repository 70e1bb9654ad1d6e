"""Turn questions of the Berkeley Function Calling Leaderboard into rows with tools.

python convert_bfcl.py FOLDER, where FOLDER has BFCL_v4_*.json and possible_answer/.
"""

import json
import sys
from pathlib import Path

# The first so many of each kind.
KINDS = {"simple_python": 40, "multiple": 20, "parallel": 20, "irrelevance": 20}
TYPES = {"dict": "object", "float": "number", "tuple": "array"}


def json_schema(schema):
    """BFCL writes some types as Python does."""
    schema = dict(schema)
    if (kind := schema.pop("type", "any")) != "any":
        schema = {"type": TYPES.get(kind, kind), **schema}
    if "properties" in schema:
        schema["properties"] = {k: json_schema(v) for k, v in schema["properties"].items()}
    if "items" in schema:
        schema["items"] = json_schema(schema["items"])
    return schema


def tool_name(name):
    return name.replace(".", "_")  # OpenAI's format allows no dot


def first_allowed(value):
    """An object lists the allowed values of each key, with "" where it may be left out."""
    if isinstance(value, dict):
        return {k: first_allowed(options[0]) for k, options in value.items() if "" not in options}
    return list(map(first_allowed, value)) if isinstance(value, list) else value


def lines(path):
    return list(map(json.loads, path.read_text("utf-8").splitlines())) if path.exists() else []


def rows(folder):
    for kind, count in KINDS.items():
        file = f"BFCL_v4_{kind}.json"
        truths = {
            one["id"]: one["ground_truth"] for one in lines(folder / "possible_answer" / file)
        }
        for asked in lines(folder / file)[:count]:
            functions = (
                {
                    **one,
                    "name": tool_name(one["name"]),
                    "parameters": json_schema(one["parameters"]),
                }
                for one in asked["function"]
            )
            right = [] if kind == "irrelevance" else truths[asked["id"]]
            allowed = [(tool_name(name), given) for call in right for name, given in call.items()]
            yield {
                "id": asked["id"],
                "kind": kind,
                "messages": asked["question"][0],
                "tools": [{"type": "function", "function": one} for one in functions],
                "expected": [{"name": n, "arguments": first_allowed(a)} for n, a in allowed],
                "allowed": allowed,
            }


if __name__ == "__main__":
    converted = list(rows(Path(sys.argv[1])))
    if not converted:
        sys.exit(f"{sys.argv[1]} has no BFCL_v4_*.json.")
    Path("requests.jsonl").write_text("".join(json.dumps(row) + "\n" for row in converted))
    print(f"Wrote {len(converted)} rows to requests.jsonl.")
