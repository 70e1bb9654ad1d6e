"""decodeaudit probe"""

from argparse import Namespace

from ..decoders.decoder import SERVER
from ..evidence.api import draw_samples
from ..evidence.model import Model
from ..models.server_replies import OtherModel
from ..models.spec import endpoint_at
from ..sampler_check.outcome import SamplerCheck

# Each has many good replies, so that decoders differ on them.
PROMPTS = (
    "Write a story about a lighthouse keeper who collects clocks.",
    "Describe a market street just after the rain.",
    "Invent a holiday, and explain how people celebrate it.",
    "Write a letter from a gardener to the first frost.",
    "Tell the tale of a map that was wrong on purpose.",
    "Describe the strangest room of an old hotel.",
    "Write a diary entry of a cook on a cargo ship.",
    "Make up a legend about why the river bends.",
    "Describe a meal that nobody has ever cooked.",
    "Write a scene in which two neighbours argue about a tree.",
    "Imagine a city built for bicycles and birds, and walk through it.",
    "Write a poem about a train that runs only at night.",
    "Tell a story that begins with a lost glove.",
    "Invent an animal, and describe its habits.",
    "Write the speech of a robot on the day that it retires.",
    "Recall a summer that never happened.",
)
# Two rounds then stay under 4,000 tokens.
_TOKENS_PER_DRAW = 60
_STATUS = {"PASS": 0, "FAIL": 1, "INCONCLUSIVE": 2}


def run(arguments: Namespace) -> tuple[int, str]:
    reference = Model(arguments.reference, revision=arguments.revision)
    try:
        return _probe(arguments, reference, answers_as=None)
    except OtherModel as other:
        if not other.served:
            raise
        status, text = _probe(arguments, reference, other.served)
        return status, f'{text}\nIn a project, this model needs answers_as = "{other.served}".'


def _probe(arguments: Namespace, reference: Model, answers_as: str | None) -> tuple[int, str]:
    options = {name: getattr(arguments, name) for name in ("engine", "api_key_env", "concurrency")}
    server = Model(
        arguments.model,
        endpoint=endpoint_at(arguments.url),
        revision="probe",
        answers_as=answers_as,
        **options,
    )
    # Before any request, so that a wrong reference costs none.
    has_template = reference.local("The reference").loaded().causal.chat
    is_chat = has_template and not arguments.text
    prompts = [
        [{"role": "user", "content": text}] if is_chat else f"{text}\n\n" for text in PROMPTS
    ]
    samples = draw_samples(server, prompts, draw_with="each", max_new_tokens=_TOKENS_PER_DRAW)
    limits = {
        name: value
        for name in ("tolerance", "max_tokens")
        if (value := getattr(arguments, name)) is not None
    }
    check = samples.sampler_check(arguments.decoder or SERVER, reference, **limits)
    if check.decoder == SERVER.id and check.best_fit:
        return _defaults(check)
    return _STATUS[check.verdict], str(check).replace("max_tokens", "--max-tokens")


def _defaults(check: SamplerCheck) -> tuple[int, str]:
    found = f"seems to run {check.best_fit}" if check.fits else "runs no decoder that is known here"
    lines = [f"With no settings, the server {found} ({check.tokens:,} tokens).", *check.details]
    return 0 if check.fits else 1, "\n  ".join(lines)
