"""Sets denormal weights to zero. They are under 1.2e-38, and many CPUs take a slow path for each."""

import numpy as np
import onnx_ir as ir

from harness.graph.names import layer_of
from harness.graph.passes.base import throughout

WORTH_NOTICE = 0.001  # of a tensor


def flush(model: ir.Model) -> list[str]:
    """Returns the layers that had any."""
    layers = []
    for value in model.graph.initializers.values():
        if value.const_value is not None and value.const_value.dtype == ir.DataType.FLOAT:
            weights = value.const_value.numpy()
            denormal = (np.abs(weights) < np.finfo(np.float32).tiny) & (weights != 0)
            if denormal.sum() > WORTH_NOTICE * weights.size:
                value.const_value = ir.tensor(np.where(denormal, np.float32(0), weights), name=value.name)
                layers += [layer_of(str(node.name)) for node in value.consumers()]
    return list(dict.fromkeys(layers))


REWRITE = throughout("denormals", "set denormal weights to zero", lambda m: m if flush(m) else None)
