"""The versioned records that commands return and store. No measuring and no rendering."""

from harness.records.base import Stored
from harness.records.explanation import Explanation, Fault, Finding, LayerCost
from harness.records.joint import Best, Joint, price_of
from harness.records.manifest import Hashes, Manifest, SetAside, version_order
from harness.records.model import DataSummary, Inspection, Layer, Signature, Tensor
from harness.records.predictions import Box, Entity, Prediction, Predictions
from harness.records.results import (
    WORTH_A_LOSS,
    Machine,
    Noise,
    Recommendation,
    Results,
    Serving,
    TimedModule,
    Timing,
)  # fmt: skip  # isort: skip
from harness.records.size_range import SizeRange
from harness.records.task import Activation, SampleChange, TaskMetric, TaskSpec
from harness.records.training import Epoch, Training
from harness.records.tuning import Step, Trial, TunedFile, Tuning
from harness.records.variants import (
    EXACT_DB,
    Cell,
    Check,
    ClassChange,
    Kernels,
    Magnitude,
    Parity,
    StartUp,
    VariantFile,
    VariantResult,
    failures,
)  # fmt: skip  # isort: skip
