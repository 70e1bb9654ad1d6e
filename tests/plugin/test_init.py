"""decodeaudit init writes a gate that runs as it stands."""

import json
import shutil
import tomllib

import pytest

from benchmarks.loopback import answering
from pytest_decodeaudit.commands.main import main
from pytest_decodeaudit.commands.scaffold.task import find_task
from tests import scripted
from tests.remote.mock_engine import says

SUMS = "Question,Answer,topic\n" + "".join(f"Add {n} and {4 - n} now?,4,sums\n" for n in range(5))


@pytest.fixture(scope="module")
def models(tmp_path_factory):
    folder = tmp_path_factory.mktemp("models")
    letters = {"Answer:": {"A": 0.9, "B": 0.1}}
    return {
        "right": str(scripted.build(folder / "right", {"now?": "4", "sentence.": "Done"})),
        "wrong": str(scripted.build(folder / "wrong", {"now?": "5"})),
        "plain": str(scripted.build(folder / "plain", {"now?": "4"} | letters, template=None)),
    }


def init(project, model, name, content, *flags):
    (project.path / name).write_text(content)
    return main(["init", model, "--prompts", name, *flags])


def settings(project):
    return tomllib.loads((project.path / "pyproject.toml").read_text())["tool"]["decodeaudit"]


def verdicts(project):
    return {
        (f["test"].split("::")[1].split("[")[0], f["verdict"]) for f in project.report["findings"]
    }


def test_a_run_in_any_folder_voids_the_earlier_approval(project, models, monkeypatch):
    init(project, models["right"], "sums.csv", SUMS)
    report = str(project.path / "reports" / "audit.json")
    project.run("--audit-gate")
    assert main(["verify", report, "candidate"]) == 0
    with monkeypatch.context() as elsewhere:
        elsewhere.chdir("audits")
        project.run("--audit-gate", "-k", "accuracy")
    assert main(["verify", report, "candidate"]) == 1
    assert not (project.path / "audits" / "reports").exists()


def test_a_good_candidate_is_approved(project, models, capsys):
    assert init(project, models["right"], "sums.csv", SUMS, "--baseline", models["wrong"]) == 0
    assert "does not see these columns: topic" in capsys.readouterr().out
    assert settings(project)["tasks"]["replies"] == {
        "prompts": "sums.csv",
        "column": "question",
        "chat": True,
        "max_new_tokens": 512,
        "max_draws": 2000,
    }
    assert project.run("--audit-gate").ret == 0
    assert len(verdicts(project)) == 3
    assert main(["verify", "report.json", models["right"]]) == 0
    assert (project.path / "reports" / "audit.html").exists()
    assert (project.path / "reports" / "audit.json").exists()
    assert main(["verify", "report.json", "candidate"]) == 0
    text = (config := project.path / "pyproject.toml").read_text()
    config.write_text(text.replace("candidate]\n", 'candidate]\ndtype = "float16"\n'))
    assert main(["verify", "report.json", "candidate"]) == 1
    config.write_text(text)
    assert project.run("--audit-gate", "-k", "answers").ret == 1
    assert "needs every audit" in project.blockers()


def test_a_bad_one_is_not(project, models):
    init(project, models["wrong"], "sums.csv", SUMS, "--baseline", models["right"])
    assert project.run("--audit-gate").ret == 1
    assert verdicts(project) == {
        ("test_accuracy", "FAIL"),
        ("test_it_answers", "PASS"),
        ("test_no_regression", "FAIL"),
    }


def test_nor_is_silence(project, models):
    init(project, models["right"], "prompts.txt", "Anything else\n")
    project.run("--audit-gate")
    assert verdicts(project) == {("test_it_answers", "FAIL")}


def test_without_a_file_it_writes_prompts_and_never_overwrites(project, models):
    assert main(["init", models["right"]]) == 0
    written = settings(project)
    project.run()
    assert {finding["task"] for finding in project.report["findings"]} == {"service", "replies"}
    assert main(["init", models["wrong"]]) == 2
    assert settings(project) == written


@pytest.mark.parametrize(
    ("header", "cell", "tests"),
    [
        (",answer", ",A", {"test_accuracy", "test_accuracy_holds"}),
        ("", "", {"test_order_does_not_matter", "test_order_holds"}),
    ],
)
def test_multiple_choice(project, tiny_model, header, cell, tests):
    content = f"question,A,B{header}\nWhich?,red,blue{cell}\n"
    other = str(shutil.copytree(tiny_model, project.path / "other"))
    assert init(project, str(tiny_model), "quiz.csv", content, "--baseline", other) == 0
    path = project.path / "pyproject.toml"
    path.write_text(path.read_text().replace("choices =", "min_label_mass = 0\nchoices ="))
    project.run()
    assert {test for test, _ in verdicts(project)} == tests
    assert "INCONCLUSIVE" not in project.verdicts()


@pytest.mark.parametrize(
    ("name", "content", "flags", "expected"),
    [
        ("a.csv", "My prompts\n\nPROMPT;Answer\nHi, you;Paris\n", [], 'exact_match("answer")'),
        ("a.jsonl", '{"question": "q", "answer": "So 1 + 1.\\n#### 1,200"}', [], "final_number("),
        ("a.jsonl", '{"prompt": "q", "answer": "4:30"}', [], "exact_match("),
        (
            "a.csv",
            "Question,Correct answer\nx,\N{EURO SIGN}10.00\n",
            ["--answer", "Correct answer"],
            '_number("Correct answer")',
        ),
        ("a.csv", "prompt,key\nx,1\n", [], "Nothing checks that replies are right"),
        ("a.csv", "prompt,key\nx,1\n", ["--answer", "key"], 'final_number("key")'),
        ("a.csv", "prompt,answer\nx,1\ny,\n", ["--answer", "none"], "Nothing checks"),
        ("a.csv", "prompt,answer\nx,yes\ny,no\n", [], "(is_right, audit_decoder), 0.65)"),
        ("a.csv", "q,a\nx,1\n", ["--column", "q"], 'column = "q"'),
        ('a "b".json', json.dumps([[{"role": "user", "content": "x"}]]), [], "holds 1 prompt."),
    ],
)
def test_files_as_people_have_them(project, models, capsys, name, content, flags, expected):
    assert init(project, models["plain"], name, content, *flags) == 0
    written = [project.path / "pyproject.toml", project.path / "audits" / "test_release.py"]
    assert expected in capsys.readouterr().out + "".join(path.read_text() for path in written)
    assert settings(project)["tasks"]["replies"]["prompts"] == name
    assert settings(project)["tasks"]["replies"]["chat"] is False


@pytest.mark.parametrize(
    ("content", "flags", "message"),
    [
        ("q,a\nx,1\n", [], "--column"),
        ("prompt,question\nx,y\n", [], "prompt and question"),
        ("prompt,id\nx,1\n,2\n", [], "a.csv, line 3"),
        ("prompt,answer\nx,1\ny,\n", [], "In row 2 of a.csv"),
        ("question,A,B,label\nx,p,q,A\n", [], "--answer for init: perhaps label"),
        ("prompt\nx\n", ["--model", "m"], "is no URL"),
        ("prompt\nx\n", ["--reference", "m"], "for a server"),
    ],
)
def test_bad_input_writes_nothing(project, models, capsys, content, flags, message):
    assert init(project, models["right"], "a.csv", content, *flags) == 2
    assert message in capsys.readouterr().err
    assert [path.name for path in project.path.iterdir()] == ["a.csv"]


def test_a_baseline_cannot_switch_the_chat_template_off(project, models, capsys):
    assert init(project, models["right"], "a.csv", SUMS, "--baseline", models["plain"]) == 2
    assert "chat template" in capsys.readouterr().err


def test_an_answer_that_the_first_row_lacks_is_missed_aloud(project, models, capsys):
    content = '{"prompt": "x"}\n{"prompt": "y", "answer": 1}'
    assert init(project, models["right"], "a.jsonl", content) == 2
    assert "In row 1 of a.jsonl" in capsys.readouterr().err


def test_always_the_first_option_is_not_approved(project, models):
    init(project, models["plain"], "a.csv", "question,A,B,answer\nx?,p,q,A\ny?,p,q,B\n")
    project.run("--audit-gate")
    assert verdicts(project) == {("test_accuracy", "FAIL")}


@pytest.mark.parametrize(("text", "status"), [(b"# mine\r\n", 0), (b"tool = {black = {}}\n", 2)])
def test_a_projects_own_settings_are_kept(project, models, text, status):
    (project.path / "pyproject.toml").write_bytes(text)
    assert init(project, models["right"], "a.csv", SUMS) == status
    written = (project.path / "pyproject.toml").read_bytes()
    assert written.startswith(text)
    assert tomllib.loads(written.decode())


def server(*names):
    def respond(path, request):
        if path == "/v1/models":
            return 200, {"data": [{"id": name, "owned_by": "vllm"} for name in names]}
        return says(f"Reply {request['seed']} is 4")

    pytest.importorskip("openai")
    return answering(respond)


def test_a_server_is_asked_for_its_model_and_engine(project):
    with server("ours") as new, server("ours") as old:
        assert init(project, new.removesuffix("/v1"), "sums.csv", SUMS, "--baseline", old) == 0
        assert project.run("--audit-gate").ret == 0
    candidate, baseline = settings(project)["models"].values()
    assert candidate.pop("revision") != baseline["revision"]
    assert candidate == {"endpoint": new, "source": "ours", "engine": "vllm"}


def test_a_server_is_not_its_own_baseline(project, models, capsys):
    with server("ours") as url:
        flags = ("--baseline", url, "--reference", models["right"])
        assert init(project, url, "sums.csv", SUMS, *flags) == 2
    assert "the candidate itself" in capsys.readouterr().err


def test_a_server_of_several_models_needs_a_name(project, models, capsys):
    with server("one", "two") as url:
        assert init(project, url, "sums.csv", SUMS) == 2
        assert "It lists: one, two." in capsys.readouterr().err
        flags = ("--model", "two", "--reference", models["right"])
        assert init(project, url, "sums.csv", SUMS, *flags) == 0
    assert "sampler check uses at most" in project.run("--audit-plan").stdout.str()


@pytest.mark.parametrize(
    ("header", "cells", "alike", "floor"),
    [
        ("answer", ("Work {n} #### 4", "Work {n} #### 5"), 60, 0.75),
        ("answer", ("4", "5"), 98, 0.99),
        ("A,B,answer", ("True,False,A", "True,False,B"), 80, 0.9),
    ],
)
def test_the_floor_lies_above_what_one_answer_scores(tmp_path, header, cells, alike, floor):
    rows = [f"Q{n}?,{cells[n >= alike].format(n=n)}" for n in range(100)]
    (tmp_path / "q.csv").write_text("\n".join([f"question,{header}", *rows]))
    assert find_task(tmp_path / "q.csv", None, None, {}).floor == floor


def test_a_file_with_one_answer_is_noted(tmp_path):
    (tmp_path / "q.csv").write_text(SUMS)
    assert "always gives it passes" in " ".join(find_task(tmp_path / "q.csv", None, None, {}).notes)
