"""A check must judge the figure that the test means, and one that means something."""

import pytest

from pytest_decodeaudit import InputError, Model, draw_samples, load_trace, record_trace, stored
from tests import scripted
from tests.approvals.projects import Pick, listing, speaker
from tests.servers import serving


class Judge:
    def __init__(self, word):
        self.word = word

    def __call__(self, prompt, completion):
        return self.word in completion


def test_a_detector_that_is_changed_is_asked_again(tmp_path):
    model = scripted.build(tmp_path / "m", {"go": {"yes": 0.98, "no": 0.02}})
    samples = draw_samples(model, ["go"], draw_with=["raw"], draws_per_prompt=200, max_new_tokens=2)
    judge = Judge("never")
    kept = stored(judge, name="judge", version=1)
    assert samples.rate(judge, "raw").estimate == samples.rate(kept, "raw").estimate == 0
    judge.word = "yes"
    assert samples.rate(judge, "raw").estimate == pytest.approx(0.98, abs=0.03)
    with pytest.raises(InputError, match="two differing detectors"):
        samples.rate(kept, "raw")


RATES = """
import numpy as np

samples = Samples.from_logits(np.zeros((400, 1, 3)), np.arange(400)[:, None] % 3, "raw")

def finding(token):
    return lambda prompt, tokens: token in tokens

class Client:
    def __init__(self, token):
        self._token = token

    def ask(self, tokens):
        return self._token in tokens

def asking(client):
    return lambda prompt, tokens: client.ask(tokens)

def reading(folder):
    path = __import__("pathlib").Path(folder, "words.txt")
    return lambda prompt, tokens: int(path.parent.name) in tokens

def by_global(prompt, tokens):
    return helper(tokens)

def helper(tokens):
    return TOKEN in tokens

class Caching:
    def __init__(self):
        self.seen = {{}}

    def __call__(self, prompt, tokens):
        return remember(self.seen, tokens)

def remember(seen, tokens):
    return seen.setdefault(tokens, 0 in tokens)

caching = Caching()

def test_it(audit):
    global TOKEN
    TOKEN = 0
    new = samples.rate({}, "raw")
    TOKEN = 1
    audit.no_worse(new, samples.rate({}, "raw"), margin={}, better="lower")
"""


@pytest.mark.parametrize(
    ("new", "old", "margin", "refusal"),
    [
        ("finding(0)", "finding(0)", 2, "from 0 to 1"),
        ("lambda p, c: 0 in c", "lambda p, c: 1 in c", 0.5, "differ in their code"),
        ("finding(0)", "finding(1)", 0.5, "differ in their code"),
        ("asking(Client(0))", "asking(Client(1))", 0.5, "differ in their code"),
        ("asking(Client(0))", "asking(Client(0))", 0.5, None),
        ("reading('0')", "reading('1')", 0.5, "differ in their code"),
        ("by_global", "by_global", 0.5, "differ in their code"),
        ("finding(0), given=finding(0)", "finding(0), given=finding(1)", 1, "differ in their code"),
        ("lambda p, c: 0 in c", "lambda p, c: 0 in c", 0.5, None),
        ("finding(0)", "finding(0)", 0.5, None),
        ("caching", "caching", 0.5, None),
    ],
)
def test_no_worse_takes_one_detector_and_a_margin_that_can_fail(project, new, old, margin, refusal):
    source = RATES.replace('({}, "raw")', '(decoder="raw", event={})').format(new, old, margin)
    assert project.write("", source).run("--audit-gate").ret == (1 if refusal else 0)
    assert (refusal or "") in project.blockers()


BUILT_IN_A_TEST = """
at_import = Model("m", store="kept")
MODELS = [lambda: Model("m", store="kept"), lambda: "m", lambda: at_import]

@pytest.mark.parametrize("model", MODELS)
def test_it(audit, model):
    samples = draw_samples(model(), ["one"], draw_with="each", max_new_tokens=3)
    audit.at_most(samples.rate(matches("BAD"), "greedy"), 0)
"""


@pytest.mark.parametrize("flag", ["--audit-plan", "--audit-offline"])
def test_a_model_built_in_a_test_is_not_loaded_against_the_flags(project, monkeypatch, flag):
    speaker(project.path / "m")
    loaded = []
    monkeypatch.setattr(
        "transformers.AutoTokenizer.from_pretrained", lambda *a, **k: loaded.append(a)
    )
    project.write("", BUILT_IN_A_TEST).run(flag)
    assert not loaded
    if flag == "--audit-offline":
        assert project.verdicts() == ["INCONCLUSIVE"] * 3


def test_a_model_built_in_a_test_is_refreshed_once(project, drawn_rows):
    speaker(project.path / "m")
    project.write("", BUILT_IN_A_TEST.replace('lambda: "m", ', "")).run()
    project.run("--audit-refresh")
    assert len(drawn_rows) == 2


LOW_MASS = {
    "a-figure": "audit.at_least({trace}.evaluate('raw', 'AB').expected_return, 0)",
    "arithmetic": "audit.at_least(2 * {trace}.evaluate('raw', 'AB').expected_return, 0)",
    "a-range": "audit.at_least({trace}.return_range('topp0.5..0.9', 'AB'), 0)",
    "a-sweep": "audit.at_least({trace}.sweep()['expected_return'].min(), 0)",
    "choices": "audit.holds(len({trace}.greedy_choices('AB')) == 1, 'It chooses.')",
}


@pytest.mark.parametrize("case", LOW_MASS)
@pytest.mark.parametrize("opener", ["record_trace('m', Pick()", "load_trace(PATH"])
def test_a_check_on_a_trace_with_no_label_mass_blocks(project, case, opener):
    replies = {"The": 1 - 3e-6, "A": 2e-6, "B": 1e-6}
    model = Model(scripted.build(project.path / "m", {"B.": replies}), store=project.path / "kept")
    path = record_trace(model, Pick()).origin.path
    assert load_trace(path).evaluate("raw", "AB").expected_return == pytest.approx(2 / 3)
    header = f"from tests.approvals.projects import Pick\nPATH = {path!r}\n"
    tests = (
        f"def test_{name}(audit):\n    {LOW_MASS[case].format(trace=opener + floor)}\n"
        for name, floor in (("a", ")"), ("b", ", min_label_mass=1e-6)"))
    )
    assert project.write("", header + "".join(tests)).run("--audit-gate").ret == 1
    assert project.verdicts() == ["INCONCLUSIVE", "PASS"]
    assert "Label mass is under 0.5" in project.blockers()


def test_low_label_mass_follows_a_figure_from_the_import_to_its_audit(project, tiny_model):
    audits = f"""
    value = record_trace({str(tiny_model)!r}, "service").evaluate("raw", "ABC").expected_return
    def test_plain():
        pass
    def test_it(audit):
        audit.at_least(value, -9)
    """
    assert project.write("", audits).run("--audit-gate").ret == 1
    assert "Label mass" in project.blockers()


def test_low_label_mass_follows_a_figure_from_a_fixture_to_each_audit(project, tiny_model):
    audits = f"""
    @pytest.fixture(scope="module")
    def value():
        return record_trace({str(tiny_model)!r}, "service").evaluate("raw", "ABC").expected_return
    def test_plain(value):
        pass
    def test_it(audit, value):
        audit.at_least(value, -9)
    """
    project.write("", audits)
    project.pytester.makepyfile(test_other="def test_other(audit): audit.at_least(1, 0)")
    project.run("--audit-gate")
    assert project.verdicts() == ["INCONCLUSIVE", "PASS"]


@pytest.mark.parametrize(("mass", "verdict"), [(0.001, "INCONCLUSIVE"), (0.9, "PASS")])
def test_one_empty_reply_does_not_lift_an_endpoints_floor(project, mass, verdict):
    pytest.importorskip("openai")
    replies = [listing(*[(label, mass / 3) for label in "ABC"], ("The", 1 - mass))] * 107
    replies.append(listing())
    with serving(lambda request: replies.pop()) as url:
        config = f"""
        [tool.decodeaudit]
        models.m = {{ endpoint = "{url}", source = "served", revision = "1" }}
        tasks.service = {{ environment = "service" }}
        """
        audits = """
        @pytest.mark.decodeaudit()
        def test_it(audit, audit_trace):
            audit.at_least(audit_trace.evaluate("raw", "ABC").expected_return, -9)
        """
        project.write(config, audits).run("--audit-gate")
    assert project.verdicts() == [verdict]


DOUBTED_FIXTURE = """
@pytest.fixture(scope="module")
def value():
    return record_trace({!r}, "service").evaluate("raw", "ABC").expected_return

@pytest.fixture(scope="module")
def rounded(request):
    return round(request.getfixturevalue("value"), 3)

def test_plain(value, rounded):
    pass

def test_by_name(audit, request):
    audit.at_least(request.getfixturevalue("value"), -9)

def test_through_another(audit, rounded):
    audit.at_least(rounded, -9)

class TestOverridden:
    @pytest.fixture
    def value(self, value):
        return round(value, 3)

    def test_overridden(self, audit, value):
        audit.at_least(value, -9)

def test_afterwards(audit, value):
    audit.at_least(value, -9)
"""


def test_low_label_mass_follows_a_fixture_however_it_is_reached(project, tiny_model):
    project.write("", DOUBTED_FIXTURE.format(str(tiny_model))).run("--audit-gate")
    assert project.verdicts() == ["INCONCLUSIVE"] * 4
