"""Stop a chat template's clock. With the real one, a prompt would change under an unchanged key."""

from __future__ import annotations

from contextlib import suppress
from datetime import datetime
from functools import cache
from string import ascii_letters
from typing import Any

CLOCK = "strftime_now"
# transformers gives a template plain data alone, so its function is replaced by a macro.
_MACRO = """\
{%- macro strftime_now(format) -%}
    {%- for piece in format.split("%%") -%}
        {%- set shown = namespace(text=piece) -%}
        {%- for code, value in stopped_clock.items() -%}
            {%- set shown.text = shown.text.replace(code, value) -%}
        {%- endfor -%}
        {{- shown.text if loop.last else shown.text + "%" -}}
    {%- endfor -%}
{%- endmacro %}
"""


def with_stopped_clock(tokenizer: Any, options: dict[str, Any], date: datetime) -> dict[str, Any]:
    """The options of apply_chat_template under which the template sees `date`."""
    template = tokenizer.get_chat_template(options.get("chat_template"), options.get("tools"))
    if CLOCK not in template:
        return options
    others = {name: value for name, value in options.items() if name != CLOCK}
    return others | {"chat_template": _MACRO + template, "stopped_clock": _by_code(date)}


@cache
def _by_code(date: datetime) -> dict[str, str]:
    values = {}
    for code in (f"%{flag}{letter}" for flag in ("", "-") for letter in ascii_letters):
        with suppress(ValueError):  # a code that this platform does not know
            values[code] = date.strftime(code)
    return values
