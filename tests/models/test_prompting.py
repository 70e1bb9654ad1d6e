"""The model is asked what the user meant."""

import shutil
from datetime import date

import pytest

from pytest_decodeaudit import InputError, Model, draw_samples
from tests import tiny
from tests.real_models import loaded

transformers = pytest.importorskip("transformers")

SYSTEM, USER = {"role": "system", "content": "Be brief."}, {"role": "user", "content": "Hi"}
ASSISTANT = {"role": "assistant", "content": "Sure, here"}


def with_template(tiny_model, tmp_path, start):
    folder = shutil.copytree(tiny_model, tmp_path / "m")
    (folder / "chat_template.jinja").write_text(start + tiny.TEMPLATE)
    return folder


@pytest.mark.parametrize(
    "chat", [[USER], [SYSTEM, USER], [USER, ASSISTANT], [USER, ASSISTANT, USER], [SYSTEM]]
)
def test_messages_are_rendered_as_the_pipeline_renders_them(tiny_model, chat):
    from transformers.pipelines.text_generation import Chat

    pipeline = transformers.pipeline("text-generation", str(tiny_model), device="cpu")
    prompter = loaded(Model(tiny_model)).causal.prompter
    expected = pipeline.preprocess(Chat(chat))["input_ids"][0].tolist()
    assert prompter.encode(prompter.render(chat), True) == expected


@pytest.mark.parametrize(
    ("options", "shown"), [({}, "01 Jan 2026"), ({"strftime_now": "2024-07-26"}, "26 Jul 2024")]
)
def test_a_templates_clock_stands_still(tiny_model, tmp_path, options, shown):
    folder = with_template(tiny_model, tmp_path, "{{ strftime_now('%d %b %Y') }}")
    prompter = loaded(Model(folder, template_options=options)).causal.prompter
    assert prompter.render([USER]).startswith(shown)


def test_a_template_that_rejects_a_prompt_names_it(tiny_model, tmp_path):
    check = "{% if messages[0].role == 'system' %}{{ raise_exception('No system') }}{% endif %}"
    model = Model(with_template(tiny_model, tmp_path, check))
    with pytest.raises(InputError, match=r"prompt 2 does not fit the chat template.*No system"):
        draw_samples(model, [[USER], [SYSTEM, USER]])


def test_a_plain_prompt_stays_open_where_the_tokenizer_appends_an_eos(tiny_model, tmp_path):
    folder = shutil.copytree(tiny_model, tmp_path / "m")
    closed = tiny.save_tokenizer(folder, framing="<s> $A </s>").encode("Hi")
    prompter = loaded(Model(folder)).causal.prompter
    assert [*prompter.encode("Hi", False), tiny.EOS] == closed
    assert prompter.encode("Hi</s>", False) == closed


def test_a_stopped_clock_changes_nothing_else(tiny_model, tmp_path):
    start = (
        "  {% set day = strftime_now('%-d') | int %}\n{{ day - 1 }} {{ strftime_now('%%Y %A') }}"
    )
    folder = with_template(tiny_model, tmp_path, start)
    today = {"strftime_now": date.today()}
    causal = loaded(Model(folder, template_options=today)).causal
    expected = causal.tokenizer.apply_chat_template(
        [USER], tokenize=False, add_generation_prompt=True
    )
    assert causal.prompter.render([USER]) == expected
