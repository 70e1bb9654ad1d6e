"""The pretrained models that a few tests download, and where recorded test data lies."""

from pathlib import Path

from pytest_decodeaudit import Model

ROOT = Path(__file__).parent.parent
DATA = ROOT / "tests" / "data"
SMOL = "HuggingFaceTB/SmolLM2-135M-Instruct"
SMOL_COMMIT = "12fd25f77366fa6b3b4b768ec3050bf629380bac"


def smol(**options):
    return Model(SMOL, revision=SMOL_COMMIT, **{"device": "cpu", **options})


def distilgpt2(**options):
    commit = "2290a62682d06624634c1f46a6ad5be0f47f38aa"
    return Model("distilbert/distilgpt2", revision=commit, device="cpu", **options)


def committed_trace_path(task):
    (path,) = (ROOT / "traces" / "SmolLM2-135M-Instruct").glob(f"{task}-*.safetensors")
    return path


def loaded(model):
    return model.local("A test").loaded()
