"""decodeaudit compare"""

from argparse import Namespace
from dataclasses import fields

from ..checks.file_comparison import compare
from ..reproduce.comparison import Comparison
from ..reproduce.rules import Rules


def conclude(comparison: Comparison) -> tuple[int, str]:
    return ["REPRODUCES", "DIFFERS", "NOT COMPARABLE"].index(comparison.verdict), str(comparison)


def run(arguments: Namespace) -> tuple[int, str]:
    rules = {field.name: getattr(arguments, field.name) for field in fields(Rules)}
    return conclude(compare(arguments.actual, arguments.accepted, **rules))
