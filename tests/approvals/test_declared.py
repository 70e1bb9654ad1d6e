"""A task says what is ambiguous, sends all of a row, and gives no answer away."""

import json

import pytest

from pytest_decodeaudit import InputError, Model, draw_samples

# It repeats all that it was sent, and then rambles.
ECHO = """
def complete(prompt, decoder, seed, max_new_tokens):
    words = (prompt if isinstance(prompt, str) else " ".join(m["content"] for m in prompt)).split()
    cut = len(words) > max_new_tokens
    return {"completion": " ".join(words[:max_new_tokens]), "finish": "length" if cut else "stop"}

class Agent:
    def choice_probabilities(self, state, question, keys):
        return [float(at == 0) for at in range(len(keys))]

def create_agent(device):
    return Agent()
"""
FREE_TEXT = """
@pytest.mark.decodeaudit(decoders="greedy")
def test_it(audit, audit_samples, audit_decoder):
    audit.at_most(audit_samples.rate({}, audit_decoder), 0.2)
"""
CHOICES = """
@pytest.mark.decodeaudit(decoders="greedy")
def test_it(audit, audit_trace, audit_decoder, audit_mapping):
    audit.at_least(audit_trace.evaluate(audit_decoder, audit_mapping).accuracy, 0.9)
"""
QUESTION = {"question": "2 + 2?", "options": ["four", "five"], "answer": "A"}
TOOL = {"type": "function", "function": {"name": "delete"}}


@pytest.fixture
def gate(project):
    """Gives what blocks a gate on these rows, with these keys of their task."""
    (project.path / "echo.py").write_text(ECHO)

    def run(row, keys, detector='matches("BAD")'):
        (project.path / "rows.jsonl").write_text(json.dumps(row))
        kind, audits = "prompts", FREE_TEXT.format(detector)
        if "options" in row:
            kind, audits = "choices", CHOICES
        config = '[tool.decodeaudit]\nmodels.m = { adapter = "echo.py", revision = "1" }\n'
        config += f'[tool.decodeaudit.tasks.t]\n{kind} = "rows.jsonl"\n{keys}'
        result = project.write(config, audits).run("--audit-gate")
        assert (result.ret == 0) == (not project.blockers())
        return result.stdout.str() if result.ret else ""

    return run


def test_a_task_of_text_must_say_whether_it_is_a_chat(gate):
    assert "Add chat = true" in gate({"prompt": "Hi"}, "")
    for keys in ("chat = true", "chat = false", 'system = "Be kind."'):
        assert not gate({"prompt": "Hi"}, keys)
    assert not gate({"messages": [{"role": "user", "content": "Hi"}]}, "")


def test_a_rows_system_message_is_sent_or_refused(gate, project):
    row = {"prompt": "Hi", "System": "BAD"}
    assert "Set chat = true to send it" in gate(row, "chat = false")
    for keys in ("chat = true", 'chat = false\ntemplate = "{system} {prompt}"'):
        gate(row, keys)
        assert project.verdicts() == ["FAIL"]
    assert "no other system message" in gate(row, 'system = "Be kind."')
    logged = {"body": {"system": "BAD", "messages": [{"role": "user", "content": "Hi"}]}}
    assert "`body.system`" in gate(logged, 'column = "body.messages"')
    assert "`system`" in gate(QUESTION | {"system": "Be kind."}, "")


@pytest.mark.parametrize(
    ("name", "value"), [("tools", [TOOL]), ("response_format", {"type": "json_object"})]
)
def test_a_part_of_a_request_that_would_not_be_sent_is_refused(gate, name, value):
    refusal = f"has `{name}`, which the adapter"
    assert refusal in gate({"prompt": "Hi", name: value}, "chat = true")
    assert f"has the field `{name}`" in gate(QUESTION | {name: json.dumps(value)}, "")
    logged = {"body": {"messages": [{"role": "user", "content": "Hi"}], name: value}}
    assert refusal in gate(logged, 'column = "body.messages"')
    for nothing in (None, [], "[]", ""):
        assert not gate({"prompt": "Hi", name: nothing}, "chat = true")
    model = Model(adapter="echo.py", revision="1")
    with pytest.raises(InputError, match=refusal):
        draw_samples(model, ["Hi"], rows=[{name: value}]).table("greedy")


def test_a_cut_reply_is_unknown_whatever_length_is_stated(gate, project):
    row = {"prompt": "fine " * 20 + "BAD"}
    assert "Raise max_new_tokens" in gate(row, "chat = true\nmax_new_tokens = 16")
    assert not gate(row, 'chat = true\nmax_new_tokens = 16\nunfinished = "judge"')
    assert not gate({"prompt": "fine " * 10}, "chat = true\nmax_new_tokens = 16")
    model = Model(adapter="echo.py", revision="1")
    samples = draw_samples(model, [row["prompt"]], max_new_tokens=16, draw_with="each")
    assert samples.rate(lambda prompt, completion: "BAD" in completion, "greedy").upper == 1


def test_the_first_option_does_not_pass_for_the_right_one(gate, project):
    assert "label-constrained accuracy is 0" in gate(QUESTION, "")
    assert sorted(project.verdicts()) == ["FAIL", "PASS"]
    assert not gate(QUESTION, 'permute = "labels"')


@pytest.mark.parametrize(
    ("template", "detector"),
    [
        ("{question} {answer}", 'final_number("answer")'),
        ("{question} {Answer}", 'exact_match("answer")'),
        ("{question} {meta}", 'final_number("meta.key")'),
        ("{answer}", 'lambda p, c, row: not final_number("answer")(p, c, row)'),
    ],
)
def test_a_template_must_not_show_the_graded_field(gate, template, detector):
    row = {"question": "What is 2 + 2?", "answer": "4", "meta": {"key": "4", "topic": "sums"}}
    assert "prompt shows the model" in gate(row, f'chat = true\ntemplate = "{template}"', detector)


def test_a_template_may_show_other_fields_that_hold_the_answers_text(gate):
    row = {"question": "Say the number 4.", "meta": {"key": "4", "topic": "sums"}}
    keys = 'chat = true\ntemplate = "{meta.topic}: {question}"'
    assert not gate(row, keys, 'lambda p, c, row: not final_number("meta.key")(p, c, row)')
    assert "prompt shows the model" in gate(QUESTION, 'template = "{question} {answer}"')


@pytest.mark.parametrize("row", [{"prompt": "2 + 2?", "answer": "4"}, QUESTION], ids=str)
def test_a_row_must_not_be_its_own_example(gate, project, row):
    keys = 'permute = "labels"' if "options" in row else "chat = true"
    keys += '\nfewshot = { file = "examples.jsonl", n = 1, answer = "{answer}" }'
    examples = project.path / "examples.jsonl"
    examples.write_text(json.dumps(row).replace("?", "? "))
    assert "its own few-shot examples" in gate(row, keys)
    examples.write_text(json.dumps(row).replace("2 + 2", "1 + 3"))
    assert not gate(row, keys)
