"""The quick part of benchmarks/generated_models.py."""

import pytest
from generated import run_model

pytestmark = pytest.mark.parity


@pytest.mark.parametrize(("command", "seed"), [*(("export", seed) for seed in range(3)), ("tune", 202)])
def test_no_kept_file_of_a_generated_model_is_wrong(command, seed, tmp_path):
    outcome = run_model(seed, tmp_path, command)
    assert (outcome["wrong"], outcome.get("errors", [])) == ([], [])
    assert outcome["branches_on_values"] or outcome["variants"]["ort-fp32"][0] == "ok"
