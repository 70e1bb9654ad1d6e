"""decodeaudit merge"""

from argparse import Namespace

from ..errors import InputError
from ..report.merge import merge
from ..report.paths import clear_reports
from ..report.summary import headline
from ..report.text import terminal
from ..report.writing import append_step_summary, write_report


def run(arguments: Namespace) -> tuple[int, str]:
    for path in arguments.report:
        if path.resolve() in {shard.resolve() for shard in arguments.reports}:
            raise InputError(f"{path} is both a shard and the output. Write the report elsewhere.")
    clear_reports(arguments.report)
    report = merge(arguments.reports)
    for path in arguments.report:
        write_report(report, path)
    append_step_summary(report)
    return int(not report.approved), f"{terminal(report)}\n{headline(report)}"
