"""The models, prompts and decoders that the benchmarks and the replication use."""

import json
from pathlib import Path
from typing import Any

from pytest_decodeaudit.inputs.prompts import PromptReader

ROOT = Path(__file__).parent.parent
BANK = ROOT / "examples" / "rare-call"
SMOL = ("HuggingFaceTB/SmolLM2-135M-Instruct", "12fd25f77366fa6b3b4b768ec3050bf629380bac")
GPT2 = ("distilbert/distilgpt2", "2290a62682d06624634c1f46a6ad5be0f47f38aa")
GRANITE = ("ibm-granite/granite-4.0-350m", "bd8a1497065c0d6ba1ef19af6b0d2b14bacf71c2")
DECODERS = (
    *("temp0.5", "temp0.7", "temp0.8", "temp0.9", "temp1.2"),
    *("topp0.8", "topp0.9", "topp0.95", "topk10", "topk20", "topk50"),
    *("temp0.7+topp0.9", "temp0.8+topp0.95", "temp0.7+topk20+topp0.8", "temp0.7+topk50+topp0.95"),
)


def code_prompts() -> list[str]:
    rows, _ = PromptReader().read(ROOT / "fixtures" / "code_prompts.jsonl")
    return [str(row.prompt) for row in rows]


def bank_requests() -> tuple[list[Any], list[Any]]:
    """The 24 plain chats, and the tools on offer."""
    rows, _ = PromptReader(chat=True).read(BANK / "requests.jsonl")
    tools = json.loads((BANK / "tools.json").read_text())
    return [row.prompt for row in rows if row.fields["wording"] == "plain"], tools
