"""After the search: the test split's veto, and the files."""

from collections.abc import Callable, Mapping
from pathlib import Path

from harness.core import VariantError
from harness.evaluate.parity.check import Checked
from harness.evaluate.processes import Loadable
from harness.optimize.exporting import files
from harness.optimize.search.confirmation import Confirmation
from harness.optimize.search.evaluator import Evaluator
from harness.optimize.search.state import SearchState
from harness.records import Cell, TunedFile, VariantResult
from harness.runtimes.onnxruntime import ORT_FP32


def write_choice(evaluator: Evaluator, folder: Path, cell: Cell, state: SearchState) -> Loadable:
    builder, best, variant = evaluator.builder, state.best, evaluator.variant(state.best)
    path = folder / str(variant.tuned_file).format(**cell._asdict())
    builder.write(best, path)
    file = builder.describe(best, path)
    steps, quantization = [change.description for change in state.changes], best.recipe and vars(best.recipe)
    recipe = {"steps": steps, "quantization": quantization, "keep_float": builder.job.keep_float}
    size_range = builder.ready[ORT_FP32.name].result.size_range
    known = {"name": variant.name, "size_range": size_range, "call": best.call, **cell._asdict()}
    if file.is_fp32 and (rounded := evaluator.call_precision(best)):
        known |= {"precision": "lower", "precision_name": rounded}
    file = files.as_written(file.model_copy(update=known | {"recipe": recipe | file.recipe}), path)
    return Loadable(file, variant, evaluator.runnable(best, path).target, file.size_bytes or 0)


def choose_files(
    confirmations: Mapping[Cell, Confirmation],
    write: Callable[[Cell, SearchState], Loadable],
    check_on_test_split: Callable[[list[Loadable]], Mapping[str, Checked]],
) -> list[tuple[VariantResult, TunedFile]]:
    """Those for the first runtime, and then those that are faster on another.

    A choice that misses parity on the test split falls back to FP32. Nothing else is chosen there.
    """
    share_a_file = all(each.common_will_do for each in confirmations.values())
    choices: dict[tuple[bool, Cell], list[SearchState]] = {}  # by whether they are for another runtime
    for cell, confirmation in confirmations.items():
        own, common = confirmation.choices(), confirmation.common
        if common and share_a_file:
            own = [common, *(state for state in own if state.best not in confirmation.lossy)]
        choices[False, cell] = own
        choices[True, cell] = list(filter(None, [confirmation.faster_elsewhere()]))
    reasons = {key: confirmations[key[1]].outcome.reason for key in choices}
    chosen: dict[tuple[bool, Cell], tuple[VariantResult, TunedFile]] = {}
    while written := {
        key: write(key[1], left[0]) for key, left in choices.items() if left and key not in chosen
    }:
        contents = {key: (choices[key][0].best, each.file.sha256) for key, each in written.items()}
        distinct = {contents[key]: each for key, each in written.items()}
        checked = check_on_test_split(list(distinct.values()))
        for key, loadable in written.items():
            is_elsewhere, cell = key
            state = choices[key].pop(0)
            result = VariantResult.of(loadable.file, checked[distinct[contents[key]].key].check)
            if result.status == "ok":
                chosen[key] = result, confirmations[cell].describe(state, result, reasons[key])
            elif choices[key] or is_elsewhere:
                reasons[key] = f"the test split vetoed the choice ({result.reason})"
            else:
                raise VariantError(f"even the FP32 file misses parity: {result.reason}")
    return [chosen[key] for key in sorted(choices, key=lambda key: key[0]) if key in chosen]
