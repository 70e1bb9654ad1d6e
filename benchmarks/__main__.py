"""python -m benchmarks [NAME] [--quick] [--json]

A benchmark exits with 1 if its results are wrong. Any baseline is measured in the same run.
"""

import json
import sys
from argparse import ArgumentParser
from importlib import import_module

from tabulate import tabulate

# Those without a model come first, so that the peak memory of `sweep` is its own.
MODULES = {
    "sweep": "sweep",
    "idle": "idle",
    "scoring": "decoding",
    "sampling": "decoding",
    "recording": "recording",
    "many_prompts": "throughput",
    "few_shot": "throughput",
    "masks": "structured",
    "episodes": "episodes",
}
ON_REQUEST = {
    "draws": "draws_needed",
    "validity": "validity",
    "real_pair": "real_pair",
    "real_calls": "structured",
    "tree_errors": "tree_errors",
    "tree_gain": "trees",
    "tree_memory": "trees",
    "tree_on_server": "tree_on_server",
    "requests": "requests",
    "check_errors": "check_errors",
    "repeat_errors": "repeat_errors",
    "server_rates": "real_server",
    "server_check": "real_server",
    "compare": "sizes",
    "growth": "sizes",
    "refusal": "sizes",
    "many_draws": "large_samples",
    "rate_memory": "large_samples",
}


def _shown(value: object) -> str:
    if isinstance(value, list) and value and isinstance(value[0], dict):
        return "\n\n" + tabulate(value, "keys", "github", intfmt=",") + "\n"
    return f"{value:.4g}" if isinstance(value, float) else str(value)


def main() -> int:
    parser = ArgumentParser("python -m benchmarks", description=__doc__)
    parser.add_argument("name", nargs="?", choices=[*MODULES, *ON_REQUEST])
    parser.add_argument("--quick", action="store_true", help="small sizes, done within a minute")
    parser.add_argument("--json", action="store_true", help="print JSON and nothing else")
    arguments = parser.parse_args()
    results = {}
    for name in [arguments.name] if arguments.name else MODULES:
        module = import_module(f".{(MODULES | ON_REQUEST)[name]}", __package__)
        results[name] = {
            "name": name,
            "quick": arguments.quick,
            **getattr(module, name)(arguments.quick),
        }
        if not arguments.json:
            print(name)
            for field, value in list(results[name].items())[2:]:
                print(f"  {field}: {_shown(value)}", flush=True)
    if arguments.json:
        print(json.dumps(results[arguments.name] if arguments.name else results))
    return 0 if all(result["agree"] for result in results.values()) else 1


if __name__ == "__main__":
    sys.exit(main())
