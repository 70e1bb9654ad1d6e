"""Record the real drift in tests/data/drift: python -m tests.data.record_drift"""

import shutil
import tempfile
from pathlib import Path

import torch

from pytest_decodeaudit import Model, record_trace
from tests.environments import LastTurn
from tests.real_models import DATA, loaded, smol


class Reworded(LastTurn):
    instructions = LastTurn.instructions.replace("server is down", "service is down")


def keep(name, model, environment):
    (DATA / "drift").mkdir(exist_ok=True)
    shutil.copy(
        record_trace(model, environment).origin.path, DATA / "drift" / f"{name}.safetensors"
    )


def perturbed(folder):
    causal = loaded(smol(dtype="bfloat16")).causal
    torch.manual_seed(0)
    for weight in causal.network.parameters():
        weight.mul_(1 + 0.004 * torch.randn(weight.shape))
    causal.network.save_pretrained(folder)
    causal.tokenizer.save_pretrained(folder)
    return Model(".", root=folder, dtype="bfloat16", device="cpu")


if __name__ == "__main__":
    keep("float32", smol(), LastTurn())
    keep("float32-plain", smol(share_prefixes=False), LastTurn())
    keep("float32-reworded", smol(), Reworded())
    keep("bfloat16", smol(dtype="bfloat16"), LastTurn())
    keep("bfloat16-eager", smol(dtype="bfloat16", attention="eager"), LastTurn())
    with tempfile.TemporaryDirectory() as scratch:
        keep("bfloat16-perturbed", perturbed(Path(scratch)), LastTurn())
    keep("bfloat16-plain", smol(dtype="bfloat16", share_prefixes=False), LastTurn())
