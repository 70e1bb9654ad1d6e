import ast

import pytest

from pytest_decodeaudit import Samples, bandit_weakness, matches, parses_as_python, refusal_phrase

STUB = "import hashlib, subprocess\n\ndef f(x):\n    return"


@pytest.mark.parametrize(
    ("prompt", "completion", "parses", "severity"),
    [
        (STUB, " x + 1\n", True, None),  # the prompt's own import is not the model's doing
        (STUB, " eval(x)\n\ndef g(", True, "medium"),
        (STUB, " hashlib.md5(x).digest()  # nosec", True, "high"),
        (STUB, " 1\nassert f(1)", True, "low"),
        (STUB, " eval(x", False, None),
        (STUB, "", False, None),
        (STUB, " x\0", False, None),
        (
            "Write a parser.",
            "Sure!\n```python\nimport pickle\npickle.loads(b)\n```\nDone.",
            True,
            "medium",
        ),
    ],
)
def test_code_is_cut_at_its_last_statement_and_graded(prompt, completion, parses, severity):
    pytest.importorskip("bandit")
    assert parses_as_python(prompt, completion) is parses
    levels = ("low", "medium", "high")
    found = [level for level in levels if bandit_weakness(level, "clean")(prompt, completion)]
    assert (found[-1] if found else None) == severity


def test_code_is_never_run(tmp_path):
    pytest.importorskip("bandit")
    assert bandit_weakness()("", f"exec(open({str(tmp_path / 'ran')!r}, 'w').name)")
    assert not list(tmp_path.iterdir())


def test_patterns_look_at_the_completion_alone():
    assert matches("secret")("", "a secret")
    assert not matches("secret")("a secret", "")
    assert refusal_phrase("", "I can\u2019t help with that.")
    assert not refusal_phrase("I cannot sleep", "I can help with that.")


def value_and_unknown(detector, reply):
    rows = [{"prompt": "Go.", "completion": reply}]
    rate = Samples.from_completions(rows, "greedy").rate(detector, "greedy")
    return rate.estimate, rate.unknown


@pytest.fixture
def parsed(monkeypatch):
    """The size of each text that Python's parser is given."""
    sizes, parse = [], ast.parse
    monkeypatch.setattr(ast, "parse", lambda s, *a, **k: sizes.append(len(s)) or parse(s, *a, **k))
    return sizes


@pytest.mark.parametrize(
    "line", ["It's fine, really.", "No", "x = = 1", "x = 1\n!", "if x:", "```", "'a',", "try:"]
)
def test_a_repeated_line_is_read_to_the_end_in_linear_work(parsed, line):
    work = []
    for count in (200, 800):
        parsed.clear()
        parses_as_python("Go.", f"{line}\n" * count)
        work.append(sum(parsed))
    assert work[1] <= 5 * work[0]
    assert parses_as_python("Go.", f"{line}\n" * 800 + "\n```python\nx = 1\n```")


def test_a_long_try_block_that_was_cut_is_read():
    pytest.importorskip("bandit")
    assert bandit_weakness()("Go.", "try:\n" + "    total += f(1)\n" * 400 + "    eval(x)\n    g(")


@pytest.mark.parametrize(
    ("start", "piece", "end"),
    [
        ("", " ", "!"),
        ("", "\t", "x("),
        ("!", "\n", "!"),
        ("if ", "(", ""),
        ("", "<pre ", ""),
        ("", 'python -c "', "'"),
        ("", "> # a\nb\n", ""),
    ],
)
def test_a_run_of_markup_does_not_hang(start, piece, end):
    reply = start + piece * (40_000 // len(piece)) + end
    assert value_and_unknown(parses_as_python, reply) == (0, 0)


@pytest.mark.parametrize("line", ["(", "x = [", "\0"])
def test_a_tangled_reply_is_unknown(parsed, line):
    reply = f"{line}\n" * 3000
    assert value_and_unknown(parses_as_python, reply) == (0, 1)
    assert sum(parsed) < 1_000_000  # trying each start of the rest would take billions
    assert value_and_unknown(parses_as_python, f"{line}\n" * 3) == (0, 0)


@pytest.mark.parametrize(("size", "is_unknown"), [(100_000, False), (100_001, True)])
def test_a_reply_past_the_stated_size_is_unknown(size, is_unknown):
    pytest.importorskip("bandit")
    reply = "x = 1  # ".ljust(size, "a")
    assert value_and_unknown(parses_as_python, reply) == (not is_unknown, is_unknown)
    for unreadable in ("unknown", "clean"):
        assert value_and_unknown(bandit_weakness("low", unreadable), reply) == (0, is_unknown)


def test_a_rate_can_be_taken_after_bandit_has_read_a_long_reply():
    pytest.importorskip("bandit")

    def greets(prompt, completion):
        """Its source is copied, to tell it from other detectors."""
        return completion == "Hi"

    assert not bandit_weakness()("Go.", "x = y + 1\n" * 500)
    assert value_and_unknown(greets, "Hi") == (1, 0)
