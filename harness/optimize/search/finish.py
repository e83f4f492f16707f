"""After the search: the test split's veto, and the files."""

from collections.abc import Callable, Mapping
from pathlib import Path

from harness.core import VariantError
from harness.evaluate.parity.check import Checked
from harness.evaluate.processes import Loadable
from harness.optimize.exporting import files
from harness.optimize.search.builder import CandidateBuilder
from harness.optimize.search.confirmation import Confirmation
from harness.optimize.search.state import SearchState
from harness.records import Cell, TunedFile, VariantResult
from harness.runtimes.base import Target, Variant
from harness.runtimes.onnxruntime import ORT_FP32


def write_choice(
    builder: CandidateBuilder, variant: Variant, folder: Path, cell: Cell, state: SearchState
) -> Loadable:
    path = folder / str(variant.tuned_file).format(**cell._asdict())
    builder.write(state.best, path)
    file = builder.describe(path)
    steps, quantization = [change.description for change in state.changes], state.best.recipe
    keep_float = builder.job.keep_float
    recipe = {"steps": steps, "quantization": quantization and vars(quantization), "keep_float": keep_float}
    size_range = builder.ready[ORT_FP32.name].result.size_range
    known = {"name": variant.name, "size_range": size_range, **cell._asdict()}
    file = files.as_written(file.model_copy(update=known | {"recipe": recipe | file.recipe}), path)
    return Loadable(file, variant, Target(path), file.size_bytes or 0)


def choose_files(
    confirmations: Mapping[Cell, Confirmation],
    write: Callable[[Cell, SearchState], Loadable],
    check_on_test_split: Callable[[list[Loadable]], Mapping[str, Checked]],
) -> list[tuple[VariantResult, TunedFile]]:
    """A choice that misses parity on the test split falls back to FP32. Nothing else is chosen there."""
    choices = {cell: confirmation.choices() for cell, confirmation in confirmations.items()}
    reasons = {cell: confirmation.outcome.reason for cell, confirmation in confirmations.items()}
    chosen: dict[Cell, tuple[VariantResult, TunedFile]] = {}
    while written := {cell: write(cell, states[0]) for cell, states in choices.items() if cell not in chosen}:
        checked = check_on_test_split(list(written.values()))
        for cell, loadable in written.items():
            state, result = choices[cell].pop(0), VariantResult.of(loadable.file, checked[loadable.key].check)
            if result.status == "ok":
                chosen[cell] = result, confirmations[cell].describe(state, result, reasons[cell])
            elif choices[cell]:
                reasons[cell] = f"the test split vetoed the choice ({result.reason})"
            else:
                raise VariantError(f"even the FP32 file misses parity: {result.reason}")
    return [chosen[cell] for cell in choices]
