"""The Monte Carlo error of an average of targets."""

import numpy as np
import pytest
from scipy.signal import lfilter

from pymc_glvm.estimation.averaging import Averager


def average(targets):
    averager, unit = Averager(), np.eye(targets.shape[1])
    for target in targets:
        averager.add(np.zeros_like(target), target, 3)
    return averager.average(unit, unit)


@pytest.mark.parametrize("correlation", [0.0, 0.3, 0.5])
@pytest.mark.parametrize("length", [28, 100])
def test_the_error_of_a_short_autoregression_is_honest(correlation, length):
    noise = np.random.default_rng(0).normal(size=(400, 20 + length, 12))
    found = [average(own[20:]) for own in lfilter([1], [1, -correlation], noise, axis=1)]
    z = [own.target / np.linalg.norm(own.errors, axis=0) for own in found]
    assert 0.9 < np.sqrt(np.mean(np.square(z))) < 1.1


def test_a_steady_drift_is_not_taken_for_autocorrelation():
    noise = 0.01 * np.random.default_rng(0).normal(size=(60, 4))
    assert not average(noise).drifting
    # Centred, so that the mean of the kept targets agrees with the iterates.
    assert average(noise + np.linspace(-1, 1, 60)[:, None] - 0.15).drifting
