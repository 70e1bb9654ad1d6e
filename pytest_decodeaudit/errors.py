"""The errors that users see. Each message names its subject and the remedy."""


class AuditError(Exception):
    """An audit could not be carried out. Under pytest this is INCONCLUSIVE."""


class InputError(AuditError, ValueError):
    """A setting, argument or user's file is invalid."""


class EvidenceError(AuditError):
    """Evidence is missing, damaged, stale, or does not hold what the question needs."""


class CannotJudge(AuditError):
    """A detector cannot read a completion. In a rate, that draw is unknown."""
