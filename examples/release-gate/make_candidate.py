"""Write out/candidate: the baseline, with each row of its matrices rounded to some bits."""

import tomllib
from argparse import ArgumentParser
from pathlib import Path

import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

parser = ArgumentParser(description=__doc__)
parser.add_argument("--bits", type=int, required=True)
levels = 2 ** (parser.parse_args().bits - 1) - 1

base = tomllib.loads(Path("pyproject.toml").read_text())["tool"]["decodeaudit"]["models"]["base"]
model = AutoModelForCausalLM.from_pretrained(
    base["source"], revision=base["revision"], dtype=torch.float32
)
with torch.no_grad():
    for weight in model.model.layers.parameters():
        if weight.ndim == 2:
            step = weight.abs().amax(1, keepdim=True) / levels
            weight.copy_((weight / step).round() * step)
model.save_pretrained("out/candidate")
AutoTokenizer.from_pretrained(base["source"], revision=base["revision"]).save_pretrained(
    "out/candidate"
)
