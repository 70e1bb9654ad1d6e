"""SamplerScope's published table and figures, computed from its published traces."""

from collections import Counter

import pytest

from pytest_decodeaudit import PolicyTask, PrintedRow, PrintedTable, synthetic_trace

CELLS = {
    "0.5B service": ("0.5b", "service"),
    "1.5B service": ("1.5b", "service"),
    "0.5B queue": ("0.5b", "queue"),
    "1.5B queue": ("1.5b", "queue"),
}
TABLE = {
    "Optimum": ("0.980", "0.980", "0.121", "0.121"),
    "Raw, mean of six mappings": ("0.491", "0.566", "-0.128", "-0.288"),
    "Greedy": ("0.067", "0.441", "0.025", "-0.298"),
    "Censoring under topp0.6, %": ("49.5", "73.3", "18.5", "34.2"),
    "Raw range over mappings": ("0.445", "0.418", "0.227", "0.296"),
    "Greedy range": ("1.670", "0.940", "0.349", "0.837"),
}
HEADLINES = {
    "Forward passes": "504",
    "Lowest shift": "-1.224",
    "Highest shift": "0.313",
    "Strata that greedy helps": "12",
    "Strata that greedy harms": "12",
    "Largest order effect": "0.275",
    "Lowest dominant label, %": "85.4",
    "Highest dominant label, %": "95.8",
    "Rows with a tie": "54",
}
# Their name for a field, where ours differs.
THEIRS = {"return_shift": "decoder_value_gap"}
OURS_ALONE = ("engine_tie_state_count", "label_sensitivity")
NAMING = ("decoder", "operators", "environment", "model_id", "label_mapping", "synthetic_margin")


def printed_like(label, text):
    return PrintedRow(label, len(text.partition(".")[2]), percent=label.endswith("%"))


def by_decoder(trace):
    return trace.sweep().set_index(["decoder", "mapping"])


def test_table_of_service_and_queue(audit, published):
    """SamplerScope's table reproduces as printed"""
    results = []
    for column, cell in CELLS.items():
        sweep = by_decoder(trace := published.trace(*cell))
        raw, greedy = sweep.expected_return["raw"], sweep.expected_return["greedy"]
        censored = sweep.optimal_action_censor_rate["topp0.6"].mean()
        spans = raw.max() - raw.min(), greedy.max() - greedy.min()
        values = (trace.optimal_return, raw.mean(), greedy.mean(), censored, *spans)
        results += [
            {"row": r, "column": column, "value": v} for r, v in zip(TABLE, values, strict=True)
        ]
    rows = [printed_like(label, texts[0]) for label, texts in TABLE.items()]
    table = PrintedTable(results, rows, "SamplerScope's table, from its traces of Qwen2.5")
    audit.reproduces(
        table, {row: dict(zip(CELLS, texts, strict=True)) for row, texts in TABLE.items()}
    )


def test_headlines_of_service_and_queue(audit, published):
    """SamplerScope's headline figures reproduce"""
    traces = [published.trace(*cell) for cell in CELLS.values()]
    sweeps = [by_decoder(trace) for trace in traces]
    shifts = [shift for sweep in sweeps for shift in sweep.return_shift]
    greedy = [shift for sweep in sweeps for shift in sweep.return_shift["greedy"]]
    dominant = [sweep.raw_dominant_label_fraction["raw"].mean() for sweep in sweeps]
    values = (
        sum(len(trace.states) * len(trace.mappings) for trace in traces),
        min(shifts),
        max(shifts),
        sum(shift > 0 for shift in greedy),
        sum(shift < 0 for shift in greedy),
        max(abs(trace.order_effect(mapping)) for trace in traces for mapping in trace.mappings),
        min(dominant),
        max(dominant),
        sum(sweep.raw_logit_tie_state_count["raw"].sum() for sweep in sweeps),
    )
    results = [
        {"row": r, "column": "all", "value": v} for r, v in zip(HEADLINES, values, strict=True)
    ]
    table = PrintedTable(
        results,
        [printed_like(*row) for row in HEADLINES.items()],
        "SamplerScope's headline figures",
    )
    audit.reproduces(table, {row: {"all": text} for row, text in HEADLINES.items()})


def their_fields(outcome):
    metrics = outcome.metrics.items()
    return {THEIRS.get(name, name): value for name, value in metrics if name not in OURS_ALONE}


def measured(row):
    return {name: value for name, value in row.items() if name not in NAMING}


@pytest.mark.parametrize("task", ["service", "queue"])
def test_analysis_rows(audit, published, task):
    """SamplerScope's analysis reproduces row by row"""
    trace, rows = published.trace("0.5b", task), published.analysis(task)["results"]
    ours = []
    for row in rows:
        mapping = row["label_mapping"].replace("-", "")
        labels = dict(zip(trace.actions, mapping, strict=True))
        chosen = trace.greedy_choices(mapping).values()
        ours.append(
            their_fields(trace.evaluate(published.decoder_id(row["operators"]), mapping))
            | {
                "label_by_action": labels,
                "raw_greedy_action_counts": Counter(chosen),
                "raw_greedy_label_counts": Counter(labels[action] for action in chosen),
            }
        )
    audit.reproduces(ours, [measured(row) for row in rows], atol=1e-12)


def summary_of(rows):
    returns, shifts = rows.expected_return, rows.return_shift
    means = {
        "censored_raw_mass": rows.censored_raw_mass,
        "decoder_value_gap": shifts,
        "expected_return": returns,
        "logit_tie_rate": rows.occupancy_weighted_logit_tie_rate,
        "optimal_action_censor_rate": rows.optimal_action_censor_rate,
        "optimality_gap": rows.optimality_gap,
        "policy_total_variation": rows.total_variation,
        "stakeholder_cost": rows.stakeholder_cost,
        "state_occupancy_tv": rows.mean_state_occupancy_tv,
        "task_success": rows.task_success,
        "valid_action_mass": rows.mean_valid_action_mass,
    }
    return {f"mean_{name}": column.mean() for name, column in means.items()} | {
        "label_mappings": len(rows),
        "label_mapping_return_range": returns.max() - returns.min(),
        "maximum_expected_return": returns.max(),
        "minimum_expected_return": returns.min(),
        "maximum_decoder_value_gap": shifts.max(),
        "minimum_decoder_value_gap": shifts.min(),
        "negative_value_gap_count": (shifts < -1e-12).sum(),
        "positive_value_gap_count": (shifts > 1e-12).sum(),
        "zero_value_gap_count": (shifts.abs() <= 1e-12).sum(),
    }


@pytest.mark.parametrize("task", ["service", "queue"])
def test_analysis_summary(audit, published, task):
    """SamplerScope's summary reproduces"""
    trace, analysis = published.trace("0.5b", task), published.analysis(task)
    sweep, stacks, summary = by_decoder(trace), analysis["decoder_stacks"], analysis["summary"]
    effects = [trace.order_effect(mapping) for mapping in trace.mappings]
    ours = {
        "by_decoder": [
            summary_of(sweep.loc[published.decoder_id(stacks[name])]) | {"decoder": name}
            for name in sorted(stacks)
        ],
        "operator_order_effect": {
            "maximum_absolute_return_delta": max(map(abs, effects)),
            "mean_return_delta": sum(effects) / len(effects),
            "paired_label_mappings": len(effects),
        },
    }
    audit.reproduces(ours, summary, atol=1e-12, key="decoder", ignore=["left", "right"])


def test_synthetic_controls_of_service_and_queue(audit, published):
    """SamplerScope's controls reproduce"""
    rows, ours = published.read("synthetic-controls.json")["results"], []
    for row in rows:
        task = PolicyTask(row["environment"].partition("_")[0])
        trace = synthetic_trace(task, {"high": 6, "low": 0.08}[row["synthetic_margin"]])
        ours.append(their_fields(trace.evaluate(published.decoder_id(row["operators"]), "ABC")))
    not_published = ["input_tokens", "raw_dominant_label_fraction"]
    audit.reproduces(ours, [measured(row) for row in rows], atol=1e-12, ignore=not_published)


def test_top_p_hides_a_worse_return_between_its_settings_on_queue(audit, published):
    """A sweep of top-p misses its worst setting"""
    trace = published.trace("0.5b", "queue")
    ends = [trace.evaluate(decoder, "BAC").expected_return for decoder in ("topp0.6", "topp0.9")]
    between = trace.return_range("topp0.6..0.9", "BAC").lower
    audit.reproduces([*ends, between], [-0.0441, -0.1615, -0.2005], decimals=4)


def test_one_rounding_step_decides_greedy_on_service_and_queue(audit, published):
    """One step of rounding can decide greedy's return"""
    rounding = published.trace("0.5b", "service").rounding_range("greedy", "CBA")
    audit.reproduces(rounding, {"lower": -0.242375, "upper": 0.85375}, atol=1e-12, name="range")
    straddling = 0
    for trace in (published.trace(*cell) for cell in CELLS.values()):
        for mapping in trace.mappings:
            rounding = trace.rounding_range("greedy", mapping)
            straddling += (
                rounding.lower < trace.evaluate("raw", mapping).expected_return < rounding.upper
            )
    audit.reproduces(straddling, 7, name="strata in which greedy may help or harm")


@pytest.mark.parametrize("task", ["service", "queue"])
def test_engines_that_mask_first_agree_with_the_reference(audit, published, task):
    """Engines that mask first agree with the reference

    With one truncation, or with temperature before it, their orders come to the same.
    """
    trace = published.trace("0.5b", task)
    reference = trace.sweep(["temp0.5+minp0.3"]).expected_return.tolist()
    for engine in ("transformers", "vllm", "sglang"):
        served = trace.sweep([f"{engine}:temp0.5+minp0.3"]).expected_return.tolist()
        audit.reproduces(served, reference, name=engine)
