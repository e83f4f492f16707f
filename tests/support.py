"""Tiny real models and data, shared by the tests."""

import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import psutil
from onnx import helper, numpy_helper

from harness.core.options import Options
from harness.graph.session import open_session, session_options
from harness.inputs.data.model_inputs import ModelInputs
from harness.inputs.data.read import readings
from harness.inputs.data.splits import make_splits
from harness.inputs.sources.facts import Facts, InputSpec

QUICK = {"seconds": 0.1, "threads": 1}


def cli(*arguments, **settings):
    command = [sys.executable, "-m", "harness", *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, check=False, **settings)


def normal(*shape, seed=0, scale=1.0):
    return (scale * np.random.default_rng([seed, *shape]).standard_normal(shape)).astype(np.float32)


class Net:
    """Builds an ONNX graph one node at a time. Arrays among a node's inputs become its weights."""

    def __init__(self, *sample, batch="n", opset=18):
        self.inputs = [helper.make_tensor_value_info("x", onnx.TensorProto.FLOAT, [batch, *sample])]
        self.nodes, self.weights, self.last, self.opset = [], [], "x", opset

    def weight(self, value):
        self.weights.append(numpy_helper.from_array(np.asarray(value), f"w{len(self.weights)}"))
        return self.weights[-1].name

    def add(self, operator, *inputs, name=None, on=None, **attributes):
        names = [on or self.last, *(each if isinstance(each, str) else self.weight(each) for each in inputs)]
        self.last = f"v{len(self.nodes)}"
        node_name = f"{name or operator.lower() + str(len(self.nodes))}/{operator}"
        self.nodes.append(helper.make_node(operator, names, [self.last], node_name, **attributes))
        return self

    def conv(self, inputs, outputs, size=3, name=None, **attributes):
        seed, fan_in = len(self.nodes), inputs // attributes.get("group", 1)
        weight = normal(outputs, fan_in, size, size, seed=seed, scale=(2 / fan_in / size**2) ** 0.5)
        attributes.setdefault("pads", [size // 2] * 4)
        return self.add("Conv", weight, normal(outputs, seed=seed, scale=0.1), name=name, **attributes)

    def linear(self, inputs, outputs, name=None):
        seed = len(self.nodes)
        weight = normal(outputs, inputs, seed=seed, scale=(2 / inputs) ** 0.5)
        return self.add("Gemm", weight, normal(outputs, seed=seed, scale=0.1), name=name, transB=1)

    def relu(self):
        return self.add("Relu")

    def pool(self, size=2, **attributes):
        return self.add("MaxPool", kernel_shape=[size, size], **{"strides": [size, size]} | attributes)

    def model(self, *more_outputs):
        outputs = [
            helper.make_tensor_value_info(n, onnx.TensorProto.FLOAT, None) for n in (self.last, *more_outputs)
        ]
        graph = helper.make_graph(self.nodes, "net", self.inputs, outputs, self.weights)
        domains = {node.domain: 1 for node in self.nodes} | {"": self.opset}
        imports = [helper.make_opsetid(*entry) for entry in domains.items()]
        return onnx.shape_inference.infer_shapes(
            helper.make_model(graph, opset_imports=imports, ir_version=10)
        )

    def save(self, path, **settings):
        Path(path).parent.mkdir(parents=True, exist_ok=True)
        onnx.save(self.model(), path, **settings)
        return Path(path)


def mlp():
    return Net(16).linear(16, 32, "hidden").relu().linear(32, 4, "out")


def small_cnn(channels=1, side=8):
    net = Net(channels, side, side).conv(channels, 16, name="first").relu().pool().conv(16, 16, name="second")
    return net.relu().add("Flatten").linear(16 * (side // 2) ** 2, 5, "head")


def run_onnx(model, inputs):
    source = model.SerializeToString() if isinstance(model, onnx.ModelProto) else Path(model)
    session = open_session(source, session_options(1))
    return session.run(None, inputs if isinstance(inputs, dict) else {session.get_inputs()[0].name: inputs})


def read(data, shape=None, dtype="float32", facts=None, **options):
    """The first reading of the data, checked as a command checks it."""
    inputs = ModelInputs(facts or Facts([InputSpec("x", dtype, shape)]), Options(**options), Path.cwd())
    samples = readings(data, inputs)[0]
    make_splits(None, samples, 0)
    return samples


def everything(samples):
    return next(iter(samples.read(np.arange(len(samples))).values()))


def snapshot(folder):
    return {path.name: path.read_bytes() for path in Path(folder).iterdir() if path.is_file()}


def workers(parent=None):
    children = psutil.Process(parent).children(recursive=True)
    return [child for child in children if is_running(child) and "harness.core.workers" in child.cmdline()]


def is_running(process):
    try:
        return process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False
