"""The built-in models. The harness finds them by entry point, and this file imports no ML library."""

from harness.runtimes.torch.loading.builtin import Builtin, TrainingRecipe


def _digits(network: str) -> Builtin:
    return Builtin(
        build=f"harness_models.forgecnn:{network}",
        input_shape=(1, 8, 8),
        classes=tuple("0123456789"),
        normalize="raw",
        value_range=(0, 16),
        ink=True,
        recipe=TrainingRecipe(
            epochs=60,
            batch=64,
            learning_rate=0.01,
            weight_decay=0.05,
            label_smoothing=0.1,
            augment="harness_models.augment:small_affine",
        ),
        embedded_data="harness_models.digits:embedded_digits",
        embedded_data_name="scikit-learn's embedded digits",
    )


FORGECNN = _digits("ForgeCNN")
FORGECNN_GAP = _digits("ForgeCNNGap")
SCENECNN = Builtin(
    build="harness_models.scenecnn:SceneCNN",
    input_shape=(3, 256, 256),
    classes=("Sea", "Forest", "Urban", "Field"),
    normalize="unit",
    value_range=(0, 1),
    recipe=TrainingRecipe(
        epochs=20,
        batch=16,
        learning_rate=0.002,
        weight_decay=0.05,
        label_smoothing=0.1,
        augment="harness_models.augment:flips_and_turns",
    ),
)
