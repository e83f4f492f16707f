"""A model, its data and its signature, ready for any command."""

import pkgutil
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from harness import limits, progress
from harness.arrays import Arrays
from harness.data.labels import check_range
from harness.data.needs import Needs
from harness.data.padding import resized
from harness.data.random_inputs import RandomSamples, random_readings
from harness.data.read import IN_MEMORY, is_path, readings
from harness.data.samples import Samples, Split
from harness.data.splits import Splits, make_splits
from harness.errors import InputError, VariantError
from harness.job.ownership import own_manifest, refuse_to_replace
from harness.job.probe import Probe
from harness.job.settings import PATHS, recall
from harness.measure import machine
from harness.options import Options
from harness.output_folder import OutputFolder
from harness.records.base import Stored
from harness.records.manifest import Manifest
from harness.records.model import Signature
from harness.records.report_files import foreign_files
from harness.records.training import Training
from harness.runtimes.base import Target
from harness.runtimes.registry import ORT_LOADER
from harness.scratch import scratch_folder
from harness.sources import processors
from harness.sources.facts import Facts, InputSpec, Model
from harness.sources.resolve import HUB_PREFIX, resolve
from harness.worker import launch
from harness.worker.environment import KEEP_FREED_MEMORY
from harness.worker.process import Worker

EAGER_LOADER = "harness.runtimes.torch_eager:load_for_probing"
SAMPLE_OUTPUTS = 32


class Job:
    """Set up by `open_job`, then by `load_model` and `read_data`."""

    facts: Facts
    runnable: Path  # an ONNX model, at versions that onnxruntime takes
    probe: Probe
    splits: Splits
    signature: Signature

    def __init__(self, model: Model, options: Options, scratch: Path, stack: ExitStack) -> None:
        self.model, self.options, self.scratch, self._stack = model, options, scratch, stack
        self.exports = OutputFolder(options.exports / model.name)
        self.reports = OutputFolder(options.reports / model.name)
        self.manifest: Manifest | None = None
        self.checkpoint: str | None = None
        self.use_embedded_data = True
        self.threads = 1  # of the reference, which shares the cores with other workers while it is exported
        self._workers: dict[int, Worker] = {}

    def lock(self) -> None:
        """From here on the export folder is this job's alone."""
        self._stack.enter_context(self.exports.locked())
        self.manifest = own_manifest(self.exports)
        refuse_to_replace(self.exports, self.manifest, self._input_files())

    def _input_files(self) -> list[Path]:
        given = [getattr(self.options, name) for name in PATHS]
        inputs = [Path(each) for each in given if is_path(each)]
        if self.model.module:
            inputs.append(Path(self.model.module.location))
        if onnx := self.model.onnx:
            inputs.append(onnx)
            if onnx.parent == self.exports.path:
                from harness.sources import onnx_file  # slow to import

                inputs += onnx_file.side_files(onnx_file.read_graph(onnx), onnx)
        return inputs

    @property
    def reference(self) -> tuple[str, Target]:
        """How a worker loads the live model."""
        if self.model.onnx:
            return ORT_LOADER, Target(self.runnable)
        return EAGER_LOADER, Target(module=self.model.module)

    def worker_for(self, line: int) -> Worker:
        """For the steps before timing. One that crashed is replaced."""
        if line not in self._workers or not self._workers[line].alive:
            # Its temporary files go in the scratch folder, so that a kill leaves nothing else.
            environment = KEEP_FREED_MEMORY | {"TMPDIR": str(self.scratch)}
            self._workers[line] = self._stack.enter_context(
                Worker(self.options.timeout, launch.start(environment))
            )
        return self._workers[line]

    @property
    def worker(self) -> Worker:
        return self.worker_for(0)

    def rest(self) -> None:
        """End those workers, to free their memory and their threads."""
        for worker in self._workers.values():
            worker.close()

    @property
    def has_data(self) -> bool:
        embedded = self.use_embedded_data and self.model.builtin and self.model.builtin.embedded_data
        return self.options.data is not None or self.options.test_data is not None or bool(embedded)

    def start_again(self) -> None:
        """For a second command on the same job."""
        self.manifest = Manifest.find(self.exports.path)
        self.load_model()

    def use_weights(self, path: Path) -> None:
        assert self.model.module is not None
        self.model.module = replace(self.model.module, weights=path)
        self.load_model()

    def load_model(self) -> None:
        """Read the model's facts, and load the reference into the worker."""
        model = self.model
        try:
            if model.onnx:
                self.facts = self.worker.call("harness.sources.onnx_file:read_facts", model.onnx)
                copy = self.scratch / "converted.onnx"
                self.runnable = self.worker.call("harness.sources.onnx_versions:runnable", model.onnx, copy)
            else:
                self.worker.submit("harness.sources.module_facts:read_facts", model.module)
                from_hub = model.identity.startswith(HUB_PREFIX)
                if from_hub:
                    processors.import_ahead()
                self.facts = self.worker.result(limits.SECONDS if from_hub else None)  # it may be downloading
            self.hold(*self.reference, self.threads)
        except VariantError as error:
            raise InputError(f"{model.label} cannot be loaded: {error}") from None
        limits.refuse_past(limits.MODEL_BYTES, self.facts.weight_bytes, model.label)
        if builtin := model.builtin:
            self.facts.inputs = [InputSpec(self.facts.inputs[0].name, "float32", builtin.input_shape)]
            self.facts.classes = list(builtin.classes)
            self.facts.normalize, self.facts.value_range = builtin.normalize, builtin.value_range
        self.probe = Probe(self.worker, Needs(self.facts, self.options, self.scratch))

    def hold(self, loader: str, target: Target, threads: int) -> None:
        """Load a variant into the worker, in place of the one that it holds."""
        self.worker.call("harness.measure.bench:load", loader, target, threads)

    def read_data(self) -> None:
        options, builtin, needs = self.options, self.model.builtin, self.probe.needs
        data, shown_as = options.data, IN_MEMORY
        embedded = self.use_embedded_data and not (options.weights and options.test_data)
        if data is None and embedded and builtin and builtin.embedded_data:
            data, shown_as = pkgutil.resolve_name(builtin.embedded_data)(), builtin.embedded_data_name
        given = tested = None
        if data is not None:
            given = self.probe.choose(readings(data, needs, shown_as))
            needs.known_classes = given.classes
        if options.test_data is not None:
            tested = self.probe.choose(readings(options.test_data, needs))
        elif given is None:
            tested = self.probe.choose(random_readings(needs))
        sources: list[Samples] = [each for each in (tested, given) if each is not None]
        self.signature = self.probe.signature(sources[0])
        for samples in sources:
            if builtin:
                check_range(samples, len(builtin.classes))
            self.probe.check_labels(samples, self.signature)
        self.splits = make_splits(given, tested, options.seed)
        self.splits.summary.random = not self.has_data

    def feed(self, batch: int) -> Arrays:
        """The inputs that are timed."""
        split = self.splits.train if len(self.splits.train) else self.splits.test
        limits.refuse_past(limits.BATCH_BYTES, batch * split.sample_bytes, f"a batch of {batch}")
        return resized(split.take(batch), self.signature.timed_shapes)

    def sample_outputs(self) -> list[float]:
        """These catch a change that no file shows, such as a setting that the model reads as it is built."""
        feed = self.feed(self.signature.fixed_batch or 2)
        inputs = {name: (array.shape[1:], array.dtype.name) for name, array in feed.items()}
        steady = Split(RandomSamples(source="", inputs=inputs, seed=0), np.arange(2))  # whatever the data
        outputs = self.probe.run(steady.take(self.signature.fixed_batch or 2)) or {}
        flat = [np.nan_to_num(output.reshape(-1).astype(np.float32)) for output in outputs.values()]
        return [float(value) for each in flat for value in each[:: 1 + len(each) // SAMPLE_OUTPUTS]]


@contextmanager
def open_job(
    model: Any,
    options: Options,
    *pages: type[Stored],
    exports: bool = True,
    read_only: bool = False,
    default_name: str | None = None,
    forget: tuple[str, ...] = (),
) -> Iterator[Job]:
    """`pages` are the reports to be written. The manifest fills in missing options, but not `forget`."""
    with ExitStack() as stack:
        scratch = stack.enter_context(scratch_folder())
        resolved = resolve(model, options.changed(name=options.name or default_name), scratch)
        job = Job(resolved, options, scratch, stack)
        if read_only:
            job.threads = machine.usable_cores()
        else:
            job.reports.check_writable()
            pages += (Training,) if resolved.builtin else ()
            for page in pages:
                job.reports.refuse_to_replace(foreign_files(job.reports.path, page))
        if exports:
            if not read_only:
                job.lock()
            elif Manifest.is_own(job.exports.path / Manifest.file_name):
                job.manifest = Manifest.find(job.exports.path)
            job.options = recall(job.model, options, job.manifest, forget)
            if job.options is not options:
                job.model = resolve(model, job.options, scratch)
        progress.tick(f"Loading {job.model.label}")
        if job.options.weights_key and not job.options.weights:
            raise InputError("--weights-key names an entry of --weights, which was not given")
        job.load_model()
        if job.facts.precision == "lower" and exports and not read_only:
            raise InputError(
                f"{job.model.label} is already quantized; give the FP32 model, or `compare` it as it is"
            )
        yield job
