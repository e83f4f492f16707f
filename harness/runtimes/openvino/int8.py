"""INT8 for OpenVINO, made by NNCF."""

from collections.abc import Iterator
from pathlib import Path

import nncf
import openvino

from harness.core import Arrays
from harness.runtimes.building import BuildJob, Built

MOST_OTHER_SIZES = 100  # batches that follow the samples


def build(job: BuildJob, path: Path) -> Built:
    model = openvino.Core().read_model(job.fp32)
    softmaxes = [node for node in model.get_ops() if node.get_type_name() == "Softmax"]
    has_attention = any(len(node.output(0).partial_shape) == 4 for node in softmaxes)
    names = [port.any_name for port in model.inputs]

    class Feeds:  # NNCF goes over them more than once
        def __iter__(self) -> Iterator[Arrays]:
            return ({name: feed[name] for name in names} for feed in job.calibration.feeds())

    quantized = nncf.quantize(
        model,
        nncf.Dataset(Feeds()),
        subset_size=len(job.calibration) + MOST_OTHER_SIZES,
        model_type=nncf.ModelType.TRANSFORMER if has_attention else None,
        # 7-bit weights in every layer, so that the file is as accurate on a CPU without VNNI.
        advanced_parameters=nncf.AdvancedQuantizationParameters(overflow_fix=nncf.OverflowFix.ENABLE),
    )
    openvino.save_model(quantized, path, compress_to_fp16=False)
    recipe = {"tool": "nncf", "weights": "int8, 7 bits, per channel"}
    return Built(recipe | {"calibration_samples": len(job.calibration)})
