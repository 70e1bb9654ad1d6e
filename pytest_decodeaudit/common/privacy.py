"""Keep prompts and completions out of messages, under --audit-private."""

from __future__ import annotations

from ..errors import AuditError, EvidenceError
from .current_run import current_run
from .reasons import Reason

WITHHELD = "[withheld]"
_READ_IT_ELSEWHERE = "To read it, run without --audit-private, where the log is not public."


def unless_private(text: str, opening: str = "") -> str:
    """What an `EvidenceError`, a finding or a note quotes of such text must pass through here."""
    return f"{opening}{WITHHELD}" if current_run().private else text


def error_text(error: BaseException) -> str:
    """Any error but an `EvidenceError` may quote a row, a reply, or the values in users' code."""
    if isinstance(error, EvidenceError) or not current_run().private:
        return str(error)
    cause = "bad input or a detector" if isinstance(error, AuditError) else "the test"
    return f"{type(error).__name__}, from {cause}. Its text is withheld. {_READ_IT_ELSEWHERE}"


def error_reason(error: AuditError) -> Reason:
    text = error_text(error)
    return Reason.of(error if text == str(error) else text)
