"""Pictures with a few of scikit-learn's digits in them, saved with masks, and with boxes in both formats."""

import json
from pathlib import Path

import numpy as np
from PIL import Image
from sklearn.datasets import load_digits

NAMES = ["red", "green", "blue"]  # a digit's ink is its class
CELL, COLUMNS, ROWS = 16, 4, 3


def scenes(count, seed=0):
    """Each picture, its mask, and its boxes as a class and four corners. Faint pixels are not judged."""
    random, digits = np.random.default_rng(seed), load_digits().images
    for _ in range(count):
        picture = np.zeros((ROWS * CELL, COLUMNS * CELL, 3), np.uint8)
        mask, boxes = np.zeros(picture.shape[:2], np.uint8), []
        for cell in random.choice(ROWS * COLUMNS, random.integers(1, 4), replace=False).tolist():
            kind, (top, left) = int(random.integers(3)), (CELL * each for each in divmod(cell, COLUMNS))
            ink = np.kron(digits[random.integers(len(digits))], np.ones((2, 2)))
            picture[top : top + CELL, left : left + CELL, kind] = 15 * ink
            mask[top : top + CELL, left : left + CELL] = np.select([ink > 10, ink > 4], [kind + 1, 255])
            boxes.append((kind, left, top, left + CELL, top + CELL))
        yield Image.fromarray(picture), Image.fromarray(mask), boxes


def save(folder, count, form, seed=0):
    """`form` is masks, yolo or coco."""
    folder, size = Path(folder), np.array([COLUMNS, ROWS] * 2) * CELL
    for inner in ("images", {"masks": "masks", "yolo": "labels", "coco": "annotations"}[form]):
        (folder / inner).mkdir(parents=True)
    images, annotations = [], []
    for number, (picture, mask, boxes) in enumerate(scenes(count, seed)):
        picture.save(folder / f"images/{number}.png")
        if form == "masks":
            mask.save(folder / f"masks/{number}.png")
        elif form == "yolo":
            rows = (
                [k, *np.array([x + CELL / 2, y + CELL / 2, CELL, CELL]) / size] for k, x, y, _, _ in boxes
            )
            (folder / f"labels/{number}.txt").write_text("\n".join(" ".join(map(str, row)) for row in rows))
        images.append({"id": number + 100, "file_name": f"{number}.png"})
        annotations += [
            {"image_id": number + 100, "category_id": kind + 1, "bbox": [left, top, CELL, CELL]}
            for kind, left, top, _, _ in boxes
        ]
    if form == "yolo":
        (folder / "classes.txt").write_text("\n".join(NAMES))
    if form == "coco":
        categories = [{"id": number, "name": name} for number, name in enumerate(NAMES, 1)]
        whole = {"info": {}, "images": images, "annotations": annotations, "categories": categories}
        (folder / "annotations/instances.json").write_text(json.dumps(whole))
    return str(folder)
