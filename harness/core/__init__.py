"""Errors, storage, limits, progress, workers and facts of the machine."""

from harness.core.arrays import MASK_VALUE, Array, Arrays, Attempt, Precision
from harness.core.budget import ACTIVATIONS_PER_INPUT, Budget
from harness.core.errors import HarnessError, InputError, Unavailable, UnexpectedError, VariantError, describe
from harness.core.wording import nearest, some
