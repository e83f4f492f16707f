"""The training loop. Runs in a worker."""

import copy
import io
import pkgutil
from pathlib import Path
from time import perf_counter
from typing import Any

import numpy as np
import torch
from torch.nn import functional

from harness.core import InputError, progress
from harness.core.formats import FORMAT
from harness.inputs.data.samples import Split
from harness.inputs.data.splits import Splits
from harness.records import Epoch
from harness.runtimes.base import ModuleSource
from harness.runtimes.torch.loading.builtin import TrainingRecipe
from harness.runtimes.torch.loading.modules import load_network

THREADS_PAY_FROM_BYTES = 2**14  # a sample
FULL_RATE_INPUTS = 512
# Late epochs train with the statistics that inference uses, free of the noise of small batches.
FROZEN_NORMS_FROM = 0.5


def _batches(split: Split, size: int) -> Any:
    for batch in split.batches(size):
        (inputs,) = batch.feed.values()
        yield torch.from_numpy(inputs), torch.from_numpy(batch.labels)


def _fit_scaling(model: Any, split: Split, size: int) -> None:
    sums: Any = 0
    for inputs, _ in _batches(split, size):
        channels = inputs.double().transpose(0, 1).flatten(1)
        sums = sums + torch.stack([channels**power for power in range(3)]).sum(2)
    mean = sums[1] / sums[0]
    model.fit_scaling(mean, (sums[2] / sums[0] - mean**2).clamp(min=1e-12).sqrt())


def _logits(model: torch.nn.Module, split: Split, size: int) -> torch.Tensor:
    with torch.no_grad():
        return torch.cat([model.eval()(inputs) for inputs, _ in _batches(split, size)])


def fit(source: ModuleSource, splits: Splits, recipe: TrainingRecipe, cores: int, path: Path) -> None:
    """Train, and save the epoch with the lowest validation loss."""
    start, train = perf_counter(), splits.train
    torch.set_num_threads(cores if train.sample_bytes >= THREADS_PAY_FROM_BYTES else 1)
    model: Any = load_network(source).module
    _fit_scaling(model, train, recipe.batch)
    model.to(memory_format=torch.channels_last)
    augment = pkgutil.resolve_name(recipe.augment)
    # Adam moves every weight by about the same step, so a layer with very many inputs needs a smaller one.
    shares = [min(1, FULL_RATE_INPUTS / parameter[0].numel()) for parameter in model.parameters()]
    rates = [recipe.learning_rate * share**1.3 for share in shares]
    groups = [{"params": [parameter]} for parameter in model.parameters()]
    optimizer = torch.optim.AdamW(groups, weight_decay=recipe.weight_decay, fused=True)
    steps = recipe.epochs * -(-len(train) // recipe.batch)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, rates, total_steps=steps + 1)
    order, answers = np.random.default_rng(source.seed), torch.from_numpy(splits.validation.labels)
    curve: list[Epoch] = []
    best: dict[str, Any] = {}
    for epoch in range(1, recipe.epochs + 1):
        model.train()
        for module in model.modules():
            if isinstance(module, torch.nn.BatchNorm2d) and epoch > FROZEN_NORMS_FROM * recipe.epochs:
                module.eval()
        total = 0.0
        for inputs, labels in _batches(Split(train.samples, order.permutation(train.rows)), recipe.batch):
            varied = augment(inputs).contiguous(memory_format=torch.channels_last)
            loss = functional.cross_entropy(model(varied), labels, label_smoothing=recipe.label_smoothing)
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
            schedule.step()
            total += loss.item() * len(labels)
            if train.sample_bytes >= THREADS_PAY_FROM_BYTES:
                progress.tick(f"Training: epoch {epoch} of {recipe.epochs}, loss {loss.item():.3f}")
        logits = _logits(model, splits.validation, recipe.batch)
        loss = functional.cross_entropy(logits, answers, label_smoothing=recipe.label_smoothing)
        if not loss.isfinite():
            raise InputError(f"training on {train.samples.source} diverged in epoch {epoch}")
        accuracy = (logits.argmax(1) == answers).double().mean().item()
        if all(loss.item() < earlier.validation_loss for earlier in curve):
            best = {"chosen_epoch": epoch, "state_dict": copy.deepcopy(model.state_dict())}
        losses = {"train_loss": total / len(train), "validation_loss": loss.item()}
        curve.append(Epoch(epoch=epoch, validation_accuracy=accuracy, **losses))
        progress.tick(f"Training: epoch {epoch} of {recipe.epochs}, validation accuracy {accuracy:.1%}")
    best["state_dict"] = {key: value.contiguous() for key, value in best["state_dict"].items()}
    history = {"harness_format": FORMAT, "curve": [epoch.model_dump() for epoch in curve]}
    buffer = io.BytesIO()  # torch.save hides a full disk behind an error of its own
    torch.save(best | history, buffer)
    path.write_bytes(buffer.getbuffer())
    progress.step(f"Trained in {perf_counter() - start:.0f} s; kept epoch {best['chosen_epoch']}")


def score(source: ModuleSource, test: Split, classes: int, size: int) -> dict[str, Any]:
    """The fields of a training record that come from a checkpoint and the test split."""
    assert source.weights is not None
    saved = torch.load(source.weights, weights_only=True, mmap=True)
    confusion = np.zeros((classes, classes), int)
    predicted = _logits(load_network(source).module, test, size).argmax(1).numpy()
    np.add.at(confusion, (np.asarray(test.labels), predicted), 1)
    if "curve" not in saved:
        raise InputError(f"{source.weights} was not written by `train`; move it away to train again")
    return {
        "curve": saved["curve"],
        "chosen_epoch": saved["chosen_epoch"],
        "validation_accuracy": saved["curve"][saved["chosen_epoch"] - 1]["validation_accuracy"],
        "accuracy": confusion.trace() / confusion.sum(),
        "confusion": confusion.tolist(),
    }
