"""Runs stored files beside the live model. Hashes cannot see all that a model reads. Runs in a worker."""

import pkgutil
from dataclasses import dataclass

from harness.core import Arrays, machine
from harness.core.options import Options
from harness.evaluate.parity import rules
from harness.evaluate.parity.tally import Tally
from harness.evaluate.parity.varied import VariedCheck
from harness.inputs.data.variations import Variations
from harness.records import VariantResult
from harness.runtimes.base import Target
from harness.tasks.base import Batch


@dataclass(frozen=True)
class _Reference:
    answers: list[tuple[Batch, Arrays | str]]
    varied: VariedCheck


_references: list[_Reference] = []


def run_reference(
    loader: str, target: Target, batches: list[Batch], variations: Variations, options: Options
) -> None:
    attempt = pkgutil.resolve_name(loader)(target, machine.usable_cores()).attempt
    answers = [(batch, attempt(batch.feed)) for batch in batches]
    _references[:] = [_Reference(answers, VariedCheck(variations, attempt, options))]


def mismatch(loader: str, target: Target, result: VariantResult) -> str | None:
    (reference,), attempt = _references, pkgutil.resolve_name(loader)(target, machine.usable_cores()).attempt
    varied, usual = reference.varied, result.parity.magnitudes if result.parity else {}
    tally = Tally(varied.variations.signature, answers=False)
    for batch, expected in reference.answers:
        found = attempt(batch.feed)
        if isinstance(expected, str) or isinstance(found, str):
            return found if isinstance(found, str) else str(expected)
        tally.add(batch, expected, found)
    parity = rules.judge({0: tally}, result.is_fp32, varied.options, tally.samples + 1, usual)
    if not parity.passed:
        return parity.failures[0]
    if not result.is_fp32:  # its noise would hide what these could show
        return None
    found_mismatch = varied.first_mismatch(attempt, result.size_range, True, usual or parity.magnitudes)
    return str(found_mismatch) if found_mismatch else None
