import math

from pytest_decodeaudit import PrintedRow, PrintedTable, compare


def table(row, ranked=None, **cells):
    results = [
        {"row": row.label, "column": c, **(v if isinstance(v, dict) else {"value": v})}
        for c, v in cells.items()
    ]
    return PrintedTable(results, [row], ranked=ranked)


def test_cells_print_by_priority_and_ties_go_to_even():
    printed = table(
        PrintedRow("acc", 1, percent=True),
        a=0.7825,
        b=0.8075,
        c={"value": 0.5, "marker": "part."},
        d=None,
        e={"value": math.inf, "suffix": "s"},
    )
    assert printed.cells() == {
        "acc": {"a": "78.2", "b": "80.8", "c": "part.", "d": "inv.", "e": "+\u221es"}
    }


def test_marks_use_unrounded_values_and_ranked_columns():
    row = PrintedRow("nll", 2, better="lower", uniform=0.5)
    printed = table(row, ["a", "b", "c", "d"], a=0.5, b=0.5, c=0.5001, d=math.inf, closed=0.1)
    expected = {
        "a": "0.50*\u2020",
        "b": "0.50*\u2020",
        "c": "0.50\u2020",
        "d": "+\u221e\u2020",
        "closed": "0.10",
    }
    assert compare(printed, {"nll": expected})
    assert "nll.c" in str(compare(printed, {"nll": expected | {"c": "0.51\u2020"}}))


def test_exports_keep_text_as_text():
    printed = table(PrintedRow("=a|b_%<i>", better="higher"), x=-0.128, y=-0.2)
    assert printed.to_csv() == ",x,y\n'=a|b_%<i> \u2191,'-0.128*,-0.200\n"
    assert (
        printed.to_markdown().splitlines()[2]
        == "| =a\\|b\\_%\\<i\\> \u2191 | **-0.128** | -0.200 |"
    )
    assert (
        r"=a\textbar{}b\_\%\textless{}i\textgreater{} $\uparrow$ & \textbf{-0.128} & -0.200 \\"
        in printed.to_latex()
    )
