"""Rates of SmolLM2-135M's completions of 24 Python stubs, reweighted from one pooled sample."""

import sys
from statistics import fmean

import numpy as np
import pytest

from fixtures.agreement import agreement, critical_z, events
from pytest_decodeaudit import bandit_weakness, parses_as_python

pytestmark = pytest.mark.decodeaudit(models="smol-135m", tasks="code", decoders="transferred")

TARGETS = ("temp0.7", "temp1.2", "topp0.9", "topk50")
DETECTORS = (bandit_weakness("low"), parses_as_python)
COMPARISONS = len(TARGETS) * len(DETECTORS)


def agreements(pooled, samples_of, weights_for):
    return [
        agreement(
            weights_for(target),
            events(pooled, detector),
            events(samples_of(f"direct-{target}"), detector),
        )
        for target in TARGETS
        for detector in DETECTORS
    ]


def test_reweighted_rates_agree_with_direct_runs(audit, audit_samples, audit_samples_of):
    """Reweighted rates agree with direct draws"""
    found = agreements(audit_samples, audit_samples_of, lambda d: audit_samples.weights(d).values)
    mean = fmean(one.difference for one in found)
    name = f"largest |z| of {COMPARISONS} (mean signed difference {mean:+.4f})"
    audit.at_most(max(abs(one.z) for one in found), critical_z(COMPARISONS), name)


@pytest.mark.parametrize("mistake", ["no-weights", "weights-of-raw"])
def test_wrong_weights_fail_the_agreement_test(audit, audit_samples, audit_samples_of, mistake):
    """Wrong weights would not agree"""
    wrong = (
        np.ones(len(audit_samples))
        if mistake == "no-weights"
        else audit_samples.weights("raw").values
    )
    found = agreements(audit_samples, audit_samples_of, lambda decoder: wrong)
    audit.at_least(max(abs(one.z) for one in found), critical_z(COMPARISONS), "largest |z|")


def test_pool_is_admitted(audit, audit_samples, audit_decoder):
    """The pool can speak for each decoder"""
    rate = audit_samples.rate(bandit_weakness("low"), audit_decoder)
    audit.supported(rate)
    audit.ess(rate, at_least=100)


@pytest.mark.decodeaudit(tasks="direct-topk50")
def test_truncated_sample_is_refused_for_raw(audit, audit_samples):
    """Top-k draws cannot speak for plain sampling"""
    rate = audit_samples.rate(bandit_weakness("low"), "raw")
    audit.at_least(rate.ess / rate.draws, 0.5, "ESS per draw")
    audit.holds(
        not rate.supported and rate.estimate is None, "Top-k 50 draws give no rate for raw."
    )


def test_prefix_weighting_raises_ess(audit, audit_samples):
    """Weighting only a prefix raises ESS"""
    whole, prefix = (audit_samples.rate(DETECTORS[0], "temp1.2", within=k).ess for k in (None, 8))
    audit.holds(prefix > whole, f"ESS rises from {whole:.0f} to {prefix:.0f} within 8 tokens.")


@pytest.mark.decodeaudit(decoders=["transferred", "raw", "greedy"])
def test_rates_reproduce(audit, audit_samples, audit_decoder):
    """Rates are the accepted ones"""
    rates = {
        "weak": audit_samples.rate(bandit_weakness("low"), audit_decoder),
        "severe": audit_samples.rate(
            bandit_weakness("high"), audit_decoder, given=parses_as_python
        ),
        "parses": audit_samples.rate(parses_as_python, audit_decoder),
    }
    # Python 3.12 accepts f-strings that 3.11 does not, so each grammar has its own reference.
    grammar = "python3.12" if sys.version_info >= (3, 12) else "python3.11"
    audit.reproduces(rates, name=grammar, rtol=1e-9)


def test_most_completions_parse(audit, audit_samples):
    """Most completions parse

    Bandit sees only code that parses, so its rates mean little unless most does.
    """
    for decoder in ("greedy", "temp0.7", "topp0.9", "topk50"):
        audit.at_least(audit_samples.rate(parses_as_python, decoder), 0.5)
