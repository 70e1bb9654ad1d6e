"""Why a finding has its verdict, why a gate blocks, and what to do next.

A reason is a code with parameters, and this module words them all. Reports and tests go by the
code, so a sentence can be rewritten freely. An error words itself, and has the code `text`.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from enum import Enum
from string import Formatter
from typing import Any

_NAMED = 5


@dataclass(frozen=True)
class Reason:
    code: str
    text: str
    params: dict[str, Any] = field(default_factory=dict, compare=False)

    def __str__(self) -> str:
        return self.text

    @staticmethod
    def of(said: object) -> Reason:
        """The reason itself, the one that an error was raised with, or else plain text."""
        given = said.args[0] if isinstance(said, Exception) and said.args else said
        return given if isinstance(given, Reason) else Reason("text", str(said))

    @property
    def is_routine(self) -> bool:
        """Whether it holds for nearly every rate, so that a reader needs only the exceptions."""
        is_usual = Code.THESE_PROMPTS.is_of(self) or Code.SHARED_ALPHA.is_of(self)
        return is_usual or self.params.get("cut") == 0


class Code(Enum):
    """Call a code with its parameters to get a reason. `_Wording` explains the formats."""

    def __call__(self, **params: Any) -> Reason:
        plain = {name: _plain(value) for name, value in params.items()}
        return Reason(self.name.lower(), _Wording(plain).format(self.value, **plain), plain)

    def is_of(self, reason: Reason) -> bool:
        return reason.code == self.name.lower()

    # What a check measured.
    VALUE = "{name} is {value:figure}; {required} is required."
    RANGE = "{name} lies from {lower:figure} to {upper:figure} ({method}); {required} is required."
    REACHES = "It reaches {value:figure} with {setting}."
    ESTIMATE = (
        "The {name} is {value:figure}, with bounds {lower:figure} and {upper:figure} ({basis}); "
        "{required} is required."
    )
    ROUGH_ESTIMATE = (
        "The {name} lies from {lower:figure} to {upper:figure} ({basis}); {required} is required."
    )
    EXACT_RATE = "The {name} is exactly {value:figure}, on {basis}; {required} is required."
    EXACT_RANGE = (
        "The {name} lies from {lower:figure} to {upper:figure}, on {basis}; {required} is required."
    )
    THESE_PROMPTS = "This is about these prompts alone."
    THESE_QUESTIONS = "This is about these questions alone."
    POPULATION = "This is about the population that these prompts were independently sampled from."
    OF_GROUP = "{group}:"
    OF_SIDE = "{side}:"
    BOTH_FIGURES = "The baseline has {baseline} and the candidate {candidate}."
    BOTH_SO_FAR = "Estimated apart, the baseline has about {baseline}, the candidate {candidate}."
    RECORDED_LOGITS = "The recorded logits give {value:figure}."
    STATE_SHIFT = "{state}: {shift:+.3g}"
    CLAIM_FAILS = "This does not hold: {claim}"
    SHARED_ALPHA = "The 5% chance of a false FAIL is shared among {comparisons:,} comparisons."
    NOTHING_CHANGED = "No {noun} got worse or better."
    NONE_GOT = "0 {noun}s got {way}."
    ROWS_GOT = "{rows} got {way}: {ids}."
    OTHERWISE = "Otherwise: {message}"
    UNKNOWN_ANSWERS = "Unknown answers, {unknown:,} in all, count against either bound."
    PARTIAL_LOG = "The log {path} is partial."

    # What an estimate rests on. These are parts of one phrase.
    PROMPTS = "{prompts:count prompt}"
    QUESTIONS = "{questions:count question}"
    EVENTS_IN = "{events:count event} in "
    DRAWS = "{draws:count draw}"
    PAIRS = "{pairs:count pair}"
    UNPAIRED_DRAWS = (
        "{candidate:count draw} of the candidate and {baseline:,} of the baseline, unpaired"
    )
    LEAVES = "{leaves:count distinct_completion} of {prompts:count prompt}, from {draws:count draw}"
    OF_ROWS = " of {rows:count row}"
    WITH_ESS = ", ESS {ess:,.0f}"
    IN_BLOCKS = ", as {blocks:count block} of {attempts}"
    OF_BUDGET = ", of at most {max_draws:,}"

    # What a tree has seen.
    CERTAIN = (
        "For certain it lies from {lower:figure} to {upper:figure}; any narrower bound is 95% sure."
    )
    ALL_CERTAIN = "Those bounds are certain."
    TREE_COVERAGE = "Unseen replies have probability {unseen:.3g}, and cut ones {cut_share:.3g}."
    UNKNOWN_PROBABILITY = (
        "Unknown replies have probability {unknown:.3g}, and count against both bounds."
    )
    TWIN_HOLDS = (
        "It also holds under the loosened twin: at worst {worst:figure}, after {draws:count draw}."
    )
    REPLIES_OF_THE_TWIN = "These replies and their probabilities are the twin's."
    TWIN_DOES_NOT_PASS = (
        "But it is not shown under the loosened twin, which also draws the tokens that rounding "
        "could let past the decoder's cut. There it may be {worst:figure}, "
        "after {draws:count draw} and with {unseen:.3g} unseen."
    )

    # Draws that were not whole.
    CUT = "{cut:share draw} cut at {tokens:count token}."
    MARKED_CUT = "{cut:share draw} marked as cut."
    FAILED = "{failed:share draw} missing, failed or filtered."
    TOO_LONG = "{too_long:share episode} ended at max_turns."
    THINKING = "{thinking:share draw} still thinking, with no answer."
    UNREAD = "{unread:,} of {total:,} draws could not be read."
    FIRST_UNREAD = (
        "{unread:,} of {total:,} draws could not be read. The first is in row {row}: {reply}"
    )
    UNKNOWN = "Unknown draws, {unknown:,} in all, count against either bound."
    EMPTY = "{empty:share completion} empty."
    MOSTLY_EMPTY = "But half or more of the replies are empty, and silence meets any limit."
    TOOL_NOT_OFFERED = "But no row offers a tool named {name}, and no draw calls one."
    NO_CALLS = (
        "Tools were on offer, and no draw made a call. If calls stand in the replies' text, "
        "nothing parsed them."
    )
    NO_TOOLS_OFFERED = "But no row offers a tool, and no draw calls one."
    OF_BASELINE = "Baseline: {coverage}"

    # How an estimate was made.
    OWN_DRAWS = (
        "This uses only the {own:,} draws that {decoder} made itself, of the pool's {total:,}."
    )
    WEIGHTED_CUT = "Weighted for {decoder}, {share:.0%} of the draws were cut."
    PREFIX_DIFFERS = (
        "Of {total:,} draws, {in_prefix:,} show {name} within {within:count token}, and "
        "{in_whole:,} as whole completions. If the limit is meant for whole completions, leave "
        "out `within`, or pass same_as_full=True to refuse such a gap."
    )
    HALF_PRECISION_TIES = (
        "Half-precision logits often tie at a cut, and {engine} may break such ties otherwise "
        "than this rate assumes."
    )
    SOME_MAPPINGS = (
        "{task} has {actions} actions, so a balanced subset of {used} mappings stands for all."
    )
    INVALID_REPLIES = "{invalid} of {total} replies are invalid."
    GREEDY_VARIES = (
        "Greedy replies from elsewhere can vary between runs, so they are bounded as draws."
    )
    GREEDY_UNDER_LOAD = (
        "Greedy replies made elsewhere can change with load and batching, so they are bounded as "
        "draws, and the rate holds for the load that they were drawn under (see `concurrency`)."
    )
    GREEDY_VARIED = "Some prompts did get different greedy replies when they were asked again."
    UNEQUAL_ROWS = "Rows have from {fewest:,} to {most:,} draws, and count equally."
    SPELLED_ALIKE = "{field}: {other} counts as {name}."
    UNVISITED = "{unvisited:,} of {rows:,} rows were never picked."
    PAIRED_BY_ROW = "The sides differ in their numbers of draws, so each row's mean is paired."
    PAIRED_IN_PART = "Each row is paired on only its first {shared:count draw}."
    PAIRED_AT_RANDOM = (
        "A row's draws seem sorted or grouped by outcome, so they were paired at random."
    )
    RESCORING_DRIFTED = (
        "Rescoring moved the stored log-probabilities beyond rounding in {draws:,} of {total:,} "
        "draws, as another prompt, template or network would."
    )
    RESCORING_OUTSIDE_SUPPORT = (
        "Rescoring put a drawn token outside its decoder's support in {draws:,} of {total:,} "
        "draws; the probability stored with the draw was used."
    )

    # Whether reweighted draws can speak for a decoder.
    RESCORING_DISAGREES = "Rescoring disagrees with the draws."
    SUPPORTED = "The draws cover the support of {decoder}."
    SUPPORT_BARRIER = (
        "Support barrier: up to {missing_mass:.3g} of the mass of {decoder} lies where the draws "
        "cannot go, whatever the ESS ({ess:,.0f}). The {name} is only known to lie from "
        "{lower:.3g} to {upper:.3g}."
    )
    NEEDS_NO_ESS = "{decoder} is decoded exactly, and needs no ESS."
    ESS = "ESS {ess:,.1f} of {draws:,} draws; {limit:g} required."
    WOULD_SETTLE = "About {needed:,} draws would also settle the limit, {required}."

    # What would settle an inconclusive check.
    DRAW_AND_SCORE_AGAIN = "Draw again with --audit-refresh, to score while drawing."
    DRAW_WITH_TARGET = "Draw with {decoder} itself, or add raw to draw_with."
    NOTHING_COUNTS = "No draw that this decoder could give meets the condition."
    WIDEN_THE_CONDITION = "The decoder has no other replies, so widen the condition."
    DRAW_MORE = "Draw more."
    DRAW_FOR_ESS = "Draw about {needed:,} in all."
    JOIN_THE_POOL = "Add {decoder} to draw_with."
    AVOID_WEIGHTS = 'Or set draw_with = "each", or judge only the first tokens, with `within`.'
    JOIN_OR_AVOID = (
        'Or add {decoder} to draw_with, or set draw_with = "each", or judge only the first '
        "tokens, with `within`."
    )
    MORE_DRAWS = "About {needed:,} {draws} would settle it."
    RAISE_DRAWS_PER_PROMPT = "This one is of fixed size, so raise draws_per_prompt."
    ONE_LOOK = "Choose the size once: trying sizes until one passes voids the confidence."
    TRY_MAX_DRAWS = "Or set max_draws and a new seed, and checks draw until they can decide."
    MORE_PROMPTS = (
        "About {needed:,} prompts would settle it. Choose their number once, before you run again."
    )
    BUDGET_SPENT = (
        "The budget is spent. About {needed:,} {draws} would settle it, so raise max_draws by "
        "{more:,}. The stored draws are kept, and the bounds stay valid."
    )
    GROW_THE_TREE = (
        "The budget is spent. Raise max_draws. The tree is kept, and the bounds stay valid."
    )
    A_DRAW_FOR_EVERY_ROW = "Every row needs a draw. Rows with none so far: {unvisited:,}."
    TRY_EACH = (
        "Most of the probability is still unseen, as with open text or many rows. There "
        'draw_with = "each" needs fewer draws.'
    )
    TRY_THE_TREE = (
        'Most draws repeat an earlier one, so draw_with = "tree", with max_draws, may need far '
        "fewer."
    )
    MIND_THE_EDGE = (
        "A server that rounds otherwise could give these replies. If they are real faults, fix "
        "the model or its prompt, or serve a sharper decoder."
    )
    GROUPS_SHARE_IT = "Add as much as each other group needs."
    TOO_CLOSE = (
        "No practical number of draws would settle it, if the estimate stays this close to the "
        "limit."
    )
    WIDEN_THE_MARGIN = "Widen the margin."
    HOPELESS = "No budget would settle it, as the unknown draws alone could break the limit."
    NO_ROOM = "A limit of {limit:g} cannot pass on draws. Give one such as 0.001 or 0.999."
    EQUAL_DRAWS = "Give each row as many draws on both sides."
    POOLED_ATTEMPTS = 'A pool bounds {attempts} attempts loosely; set draw_with = "each".'
    UNDEFINED = "The value is undefined. Check how it is computed."
    GET_REPLIES = "Check the task's `chat` and `stop`, and that the model's replies arrive."
    OFFER_THE_TOOL = (
        "Check the name and the task's `tools`, or a table's column `tools`. To gate a "
        "tool that is never on offer, write a detector that takes `calls`."
    )
    LET_DRAWS_FINISH = (
        "Raise max_new_tokens until the draws finish. If what you serve is cut there too, and has "
        'no tools, set unfinished = "judge".'
    )
    LET_EPISODES_FINISH = (
        "Raise max_turns until the episodes end. If what you serve gives up after so many turns, "
        "have the agent return there itself."
    )
    LET_THOUGHTS_FINISH = (
        "A draw that ends inside its thought stays unknown, so see that no `stop` string ends it "
        "there."
    )
    COMPLETE_THE_TABLE = (
        "Make the cut or missing completions again, with room to finish. If what you serve is cut "
        'there too, pass unfinished="judge". A cut reply with tools on offer stays unknown, as '
        'does a blank finish where other draws say "stop".'
    )
    GET_WHOLE_REPLIES = (
        "A reply that is filtered, missing, holds a key, or was cut early by the server's own "
        "context or limit may hide the event. Have the server give every reply whole, and draw "
        "again with --audit-refresh."
    )
    MAKE_THEM_READABLE = "A reply that could not be read may hide anything. {why}"

    # What to do about a check that failed.
    READ_THEM = (
        "Read the offending completions. If they are real faults, {fix}. If they are not, fix "
        "the detector. Running again will not change this."
    )
    READ_THEM_IN_THE_OPEN = (
        "Read the offending completions in a run without --audit-private. If they are real faults, "
        "{fix}. If they are not, fix the detector. Running again will not change this."
    )
    WILL_NOT_CHANGE = "Running again will not change this figure, so {fix}."
    FIX_THE_MODEL = "fix the model or its prompt"
    FIX_OR_STOP = "fix the model or its prompt; or, if only {decoder} fails, stop serving it"
    KEEP_THE_BASELINE = "keep the baseline, or fix the candidate"
    NO_REFERENCE = "{path} has no accepted reference for {entry}."
    ACCEPT = "Review the result, then run with --audit-accept."
    CORRECTED_BOUNDS = (
        "{entry} was accepted before a correction to the bounds of rates, so those were not "
        "compared. Review it, then run with --audit-accept."
    )
    ACCEPT_THE_CHANGE = "If the change is meant, run with --audit-accept to update {path}."
    FIND_THE_CHANGE = "Find what changed between the two runs, starting from the differences above."
    FIX_THE_CLAIM = "See in the test what this claim rests on, and fix that."
    NARROW_THE_RANGE = "Narrow the range that is judged, until it lies on one side of the limit."

    # Audits that judged too little.
    CAUGHT_ERROR = "The test caught this error, so what it asked for was not judged: {error}"
    UNREAD_DECODERS = (
        "Its marker names {decoders}, which it never read. Give the test the parameter "
        "audit_decoder, and it runs on each."
    )
    MISSING_EVIDENCE = (
        "{path} lacks {model}'s {what} {decoder} on {task}. Run once without --audit-offline to "
        "record what is missing."
    )
    SMOKE_RUN = "A smoke run covers the first decisions only."
    RUN_THEM_ALL = "Run them all."
    TEST_FAILED = "The test failed."
    READ_THE_TRACEBACK = "Read pytest's traceback, and fix the test or what it found."
    SKIPPED = "It was skipped."
    UNSKIP = "Give it what it needs, or take it out of the gate."
    XFAILED = "It failed under xfail."
    REMOVE_XFAIL = "Remove the xfail mark."
    CRASHED = "Its worker crashed."
    FIND_THE_CRASH = "Find the cause, such as lack of memory, and run again."
    NOT_RUN = "It was selected, but never finished."
    RUN_TO_THE_END = "Run again, to the end."
    TEST_ERROR = "It ended in an error."
    FIX_THE_ERROR = "Fix the error."
    NO_FINDING = "It recorded no finding."
    JUDGE_SOMETHING = "Call a check in it, such as audit.at_most."

    # What blocks a whole run.
    ONE_SHARD = (
        "This is shard {shards} of {count}. Join every shard's JSON report with "
        "`decodeaudit merge`."
    )
    NO_AUDIT = "No audit ran. Select at least one."
    ACCEPTING = "References were being accepted, not checked. Run again without --audit-accept."
    STORED_REPLIES = (
        "Stored replies were reused for {models:some}, which may have changed since. Run with "
        "--audit-gate or --audit-shard, which ask anew unless you add --audit-reuse."
    )
    TESTS_DROPPED = (
        "Only {left:,} of the {selected:,} selected tests were left to run. Find the plugin or "
        "hook that dropped the others."
    )
    MODULE_SKIPPED = "{module} was skipped at collection, and may hold audits. Fix that."
    SOURCES_CHANGED = "{names:some} changed during the run. Run again."
    FILE_CHANGED = "{path} changed during the run. Run again, or give each version its own name."
    MODEL_CHANGED = "The model {model} changed during the run. Run again."
    EVIDENCE_CHANGED = "The model or data of {subject} changed during the run. Run again."
    PARTIAL_LOG_BLOCKS = "The log {path} is partial, and approves nothing."
    AUDIT_LEFT_OUT = "A gate needs every audit of the project, and {which}."
    RUN_OR_REQUIRE = (
        "Run without a filter or path. To gate on fewer, name their folder, file, function or "
        'task under [tool.decodeaudit], as in required = ["audits/test_a.py", "task=service"].'
    )
    REQUIRED_MISSING = "These required audits were not selected in full: {entries}."
    CHECK_REQUIRED = (
        "Run without a filter or path. If there was none, check `required` and the names."
    )
    DECLARED_UNREAD = "No audit read the declared {axis} {names:some}."
    AUDIT_OR_REMOVE = (
        'Judge it in an audit, with {axis}s="{name}" in its marker, or remove it from '
        "[tool.decodeaudit]."
    )
    BASELINE_ALONE = "Only the baseline {model} was audited, and no candidate."
    DECLARE_A_CANDIDATE = (
        "Declare a candidate under [tool.decodeaudit.models], and require an audit of it."
    )

    # Notes on a whole run.
    SKIPPED_MODULES = "These were skipped at collection: {modules:some}."
    LEFT_OFF = "{model} was left off {tests}, since it lacks that kind of evidence."
    EQUAL_WEIGHTS = "{model} and the baseline {baseline} have equal weights{dtypes}."
    UNBOUND_SHARDS = (
        "These shards are of report version 1, which cannot show that all ran the same audits and "
        "models. Run them again to have that checked."
    )


class _Wording(Formatter):
    """Besides Python's formats, there are four:

    `{n:count draw}` is "3 draws"; `{n:share draw}` is "3 of 4 draws (75%) were", of the parameter
    `total`; `{x:figure}` has the digits that tell it from the parameter `limit`; and
    `{names:some}` lists the first few.
    """

    def __init__(self, params: Mapping[str, Any]) -> None:
        self._params = params

    def format_field(self, value: Any, format_spec: str) -> str:
        match format_spec.split():
            case ["count", noun]:
                return counted(value, noun.replace("_", " "))
            case ["share", noun]:
                return _share(value, self._params["total"], noun)
            case ["figure"]:
                return _beside(value, self._params["limit"])
            case ["some"]:
                return some(value)
        return format(value, format_spec)


def joined(reasons: Sequence[Reason], separator: str = " ") -> str:
    return separator.join(reason.text for reason in reasons)


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def some(names: Sequence[str], separator: str = ", ") -> str:
    rest = len(names) - _NAMED
    return separator.join(names[:_NAMED]) + (f" and {rest:,} more" if rest > 0 else "")


def _share(count: int, total: int, noun: str) -> str:
    if count == 0:
        return f"No {noun} (0%) was"
    if count == total:
        return f"Every {noun} (100%) was"
    return f"{count:,} of {total:,} {noun}s ({100 * count / total:.3g}%) were"


def _beside(value: float, limit: float) -> str:
    digits = next((n for n in range(4, 17) if f"{value:.{n}g}" != f"{limit:.{n}g}"), 17)
    return f"{value:.{4 if value == limit else digits}g}"


def _plain(value: Any) -> Any:
    """A value that JSON can hold."""
    if isinstance(value, float):
        return float(value)
    if hasattr(value, "item"):  # one of numpy's numbers
        return value.item()
    return value if type(value) in (int, bool, list) else str(value)
