import pytest

from pytest_decodeaudit import matches

vowel = matches("[aeiou]")
letter = matches("[a-zA-Z]")


def digit(prompt, completion):
    return any(character.isdigit() for character in completion)


digit.batch = lambda prompts, completions: list(map(digit, prompts, completions))


@pytest.mark.decodeaudit(tasks="triage")
def test_trace(audit, audit_trace):
    audit.reproduces(audit_trace, atol=1e-9)
    audit.reproduces(audit_trace.sweep(["raw", "topk1"]), name="sweep", atol=1e-9)


@pytest.mark.decodeaudit(tasks="triage", decoders="temp0.7")
def test_accuracy(audit, audit_trace, audit_baseline_trace, audit_decoder, audit_mapping):
    new = audit_trace.evaluate(audit_decoder, audit_mapping)
    old = audit_baseline_trace.evaluate(audit_decoder, audit_mapping)
    audit.no_worse(new.accuracy, old.accuracy, margin=0.2)


@pytest.mark.decodeaudit(models="base", tasks="text")
def test_rates(audit, audit_samples, audit_decoder):
    rate = audit_samples.rate(vowel, audit_decoder)
    audit.supported(rate)
    audit.ess(rate, at_least=100)
    audit.at_most(rate, 0.9)
    figures = {
        "rate": rate,
        "interval": rate.interval(0.9),
        "diagnostics": [rate.plain_estimate, rate.measured_ess, rate.missing_mass, rate.exact],
        "predicted": [rate.predicted_ess, rate.decodeshift_ess],
        "given": audit_samples.rate(vowel, audit_decoder, given=letter),
        "within": audit_samples.rate(digit, audit_decoder, within=2),
        "risk": audit_samples.risk(vowel, audit_decoder, 3),
    }
    audit.reproduces(figures, rtol=1e-9, atol=1e-12)


@pytest.mark.decodeaudit(models="base")
def test_draws(audit, audit_samples_of):
    samples = audit_samples_of("text")
    booleans = [vowel(prompt, completion) for prompt, completion in samples.completions]
    figures = {
        "count": len(samples),
        "drawn_with": [str(decoder) for decoder in samples.drawn_with],
        "completions": samples.completions[::9],
        "weights": samples.weights("temp0.7").values[::9],
        "booleans": samples.rate(booleans, "temp0.7"),
        "ratio": samples.ratio(letter, "temp0.7", low_rate=0.9),
        "dtype": samples.provenance["dtype"],
    }
    audit.reproduces(figures, rtol=1e-9)


@pytest.mark.decodeaudit(tasks="text", decoders="temp0.7")
def test_rate_holds(audit, audit_samples, audit_baseline_samples, audit_decoder):
    new, old = (s.rate(vowel, audit_decoder) for s in (audit_samples, audit_baseline_samples))
    audit.no_worse(new, old, margin=0.3, better="lower")


@pytest.mark.decodeaudit(models="base", tasks="unsized")
def test_default_length(audit, audit_samples):
    audit.reproduces(audit_samples.rate(vowel, "temp0.7"), rtol=1e-9)
