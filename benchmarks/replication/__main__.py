"""python -m benchmarks.replication [--scale 1] [--store replication]"""

from argparse import ArgumentParser
from pathlib import Path

from tabulate import tabulate

from .runs import sample
from .table import by_decoder, by_length, headline

parser = ArgumentParser(
    "python -m benchmarks.replication", description="Replicate DecodeShift's table."
)
parser.add_argument("--scale", type=float, default=1, help="multiplies every number of draws")
parser.add_argument("--store", type=Path, default=Path("replication"), help="where draws are kept")
arguments = parser.parse_args()

runs = sample(arguments.store, arguments.scale)
for header, *rows in (headline(runs), by_decoder(runs), by_length(runs)):
    print(tabulate(rows, header, "github", disable_numparse=True), end="\n\n")
