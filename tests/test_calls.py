"""Each way to call a file gives the file's outputs, in the loader and in the report's code."""

import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from support import Net, mlp, normal, run_onnx

from harness.core import Unavailable
from harness.core.imports import resolve_for_good
from harness.runtimes.base import Loading, Target
from harness.runtimes.registry import tuned_variants

WAYS = [(variant, option) for variant in tuned_variants("all") for option in variant.runtime.call_options]


@pytest.mark.parametrize(("variant", "option"), WAYS, ids=lambda each: each.name)
def test_a_call_reads_each_new_input(variant, option):
    net = Net(16).linear(16, 32).relu()
    hidden = net.last
    Path("net.onnx").write_bytes(net.linear(32, 4).model(hidden).SerializeToString())
    try:
        runner = resolve_for_good(variant.loader)(Target(Path("net.onnx"), call=(option.name,)), 2)
    except Unavailable:
        pytest.skip("this CPU has no BF16")
    for batch in (3, 1):
        inputs = {"x": normal(batch, 16)}
        call, names = runner.bind(inputs), {"inputs": inputs}
        exec(variant.loading_code(Loading("net.onnx", 2, call=(option.name,))), names)
        for seed in (0, 1):
            inputs["x"][:] = normal(batch, 16, seed=seed)
            printed = names["run"](inputs) if "run" in names else names["outputs"] if seed == 0 else None
            for place, expected in enumerate(run_onnx("net.onnx", inputs)):
                found = list(runner.read(call()).values())[place]
                np.testing.assert_allclose(found, expected, atol=0.1 if option.precision else 1e-5)
                assert printed is None or np.array_equal(printed[place], found)


PINNED_AFTER_LOADING = """
import os, pathlib, numpy
from harness.core import process_facts
from harness.runtimes import Target
from harness.runtimes.openvino.load import load, openvino
runner = load(Target(pathlib.Path("net.onnx")), 1)
process_facts.pin([min(os.sched_getaffinity(0))])
runner.bind({"x": numpy.ones((1, 16), "f")})()
print(openvino.Core().get_property("CPU", "RANGE_FOR_STREAMS")[1])
"""


def test_openvino_keeps_every_core_after_a_timing_on_one():
    mlp().save("net.onnx")
    cores = subprocess.check_output([sys.executable, "-c", PINNED_AFTER_LOADING], text=True)
    assert int(cores) >= min(2, len(os.sched_getaffinity(0)))
