import os

import pytest

from pymc_gibbs.planner import alternatives, selection
from pymc_gibbs.planner.rules.latent import propose_latent_updates

os.environ.setdefault("MPLBACKEND", "Agg")


@pytest.fixture(autouse=True)
def require_guard_agreement(request, caplog):
    """Fail a test that fell back to PyMC's steps after a density mismatch, which would hide a wrong lowering."""
    yield
    if not request.node.get_closest_marker("injects_mismatch"):
        assert not [record.message for record in caplog.get_records("call") if "disagrees with" in record.message]


@pytest.fixture
def disable_split_hmc(monkeypatch):
    """Remove the rule that would replace the slice or augmented update of a block of over 12 coordinates."""
    monkeypatch.setattr(selection, "RULES", [rule for rule in selection.RULES if rule[1] is not propose_latent_updates])


@pytest.fixture
def disable_nuts(monkeypatch):
    """Offer no NUTS candidate, which warm-up could choose in place of the update under test."""
    monkeypatch.setattr(alternatives, "build_nuts_update", lambda *_: None)
