"""decodeaudit merge"""

from argparse import Namespace

from ..errors import InputError
from ..report.merge import merge
from ..report.paths import clear_reports, is_export
from ..report.summary import headline
from ..report.terminal import terminal
from ..report.writing import append_step_summary, write_report


def run(arguments: Namespace) -> tuple[int, str]:
    for path in arguments.report:
        if path.resolve() in {shard.resolve() for shard in arguments.reports}:
            raise InputError(f"{path} is both a shard and the output. Write the report elsewhere.")
        if is_export(path):
            raise InputError(
                f"A shard's report holds no draws to export to {path}. Give each shard its own "
                f"--audit-report={path.name}, and join those files."
            )
    clear_reports(arguments.report)
    report = merge(arguments.reports)
    for path in arguments.report:
        write_report(report, path)
    append_step_summary(report)
    return int(not report.approved), f"{terminal(report)}\n{headline(report)}"
