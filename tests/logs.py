"""Real logs of lm-eval and Inspect, made by tests/data/logs/recipe."""

import json
import shutil
from pathlib import Path

import pytest

from pytest_decodeaudit import data_folder

LOGS = Path(__file__).parent / "data" / "logs"
KEY = "made-up-key"  # in the model_args of lm-eval-server


def lm_eval(task, run="lm-eval", number=0):
    return sorted((LOGS / run).glob(f"samples_{task}_*"))[number]


def results_of(samples):
    (path,) = samples.parent.glob(f"*_{samples.stem.rpartition('_')[2]}.json")
    return path


def changed_lm_eval(folder, task, lines=list, results=lambda document: None):
    """A copy, with other lines, or with results that were changed in place."""
    samples = Path(shutil.copy(lm_eval(task), folder))
    records = lines([json.loads(line) for line in samples.read_text().splitlines()])
    samples.write_text("".join(json.dumps(record) + "\n" for record in records))
    results(document := json.loads(results_of(lm_eval(task)).read_text()))
    (folder / results_of(lm_eval(task)).name).write_text(json.dumps(document))
    return samples


def published(pattern):
    return next(data_folder().glob(pattern), None) or pytest.skip("needs the published data")


def field(name):
    return lambda prompt, completion, row: row[name]


def partial(samples):
    return samples.origin.files[0].partial
