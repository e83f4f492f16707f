"""INT8 for OpenVINO, made by NNCF."""

from pathlib import Path

import nncf
import openvino

from harness.exporting.build import BuildJob, Built


class _Feeds:
    """NNCF goes over its samples more than once."""

    def __init__(self, job: BuildJob, names: list[str]) -> None:
        self.job, self.names = job, names

    def __iter__(self) -> object:
        return ({name: feed[name] for name in self.names} for feed in self.job.calibration_feeds())


def build(job: BuildJob, path: Path) -> Built:
    job = job.for_fp32_file()
    model = openvino.Core().read_model(job.fp32)
    has_attention = any(
        node.get_type_name() == "Softmax" and len(node.output(0).partial_shape) == 4
        for node in model.get_ops()
    )
    quantized = nncf.quantize(
        model,
        nncf.Dataset(_Feeds(job, [port.any_name for port in model.inputs])),
        subset_size=len(job.calibration) + len(job.variations),
        model_type=nncf.ModelType.TRANSFORMER if has_attention else None,
        # 7-bit weights in every layer, so that the file is as accurate on a CPU without VNNI.
        advanced_parameters=nncf.AdvancedQuantizationParameters(overflow_fix=nncf.OverflowFix.ENABLE),
    )
    openvino.save_model(quantized, path, compress_to_fp16=False)
    return Built(
        {"tool": "nncf", "weights": "int8, 7 bits, per channel", "calibration_samples": len(job.calibration)}
    )
