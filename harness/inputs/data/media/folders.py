"""A folder of pictures or recordings, with labels in its subfolders' names or beside it."""

import os
from collections.abc import Sequence
from pathlib import Path

from harness.core import InputError
from harness.inputs.data.labels import label_by_name
from harness.inputs.data.media import coco, yolo
from harness.inputs.data.media.audio import read_audio, transcripts
from harness.inputs.data.media.files import AUDIO_SUFFIXES, IMAGE_SUFFIXES, find_files, subfolders
from harness.inputs.data.media.images import read_images
from harness.inputs.data.media.masks import Masks, is_mask, masks_of
from harness.inputs.data.model_inputs import ModelInputs
from harness.inputs.data.samples import Samples
from harness.inputs.data.spools import Spool
from harness.inputs.data.tables.cell_labels import label_by_cells

IMAGE_FOLDERS = ("images", "image", "img", "imgs", "jpegimages")
LABEL_FOLDERS = ("masks", "mask", "labels", "label", "annotations", "ann", "gt", "segmentationclass")
MOST_LISTINGS = 9


def named_folders(folder: Path, names: Sequence[str]) -> list[Path]:
    return [each for each in subfolders(folder) if each.name.lower() in names]


def _class_folders(files: Sequence[str], folder: Path) -> list[str] | None:
    """The one that each file lies in."""
    names = [os.path.relpath(file, folder).partition(os.sep) for file in files]
    loose = [file for file, (_, _, rest) in zip(files, names, strict=True) if not rest]
    if loose and len(loose) < len(files):
        raise InputError(f"{loose[0]} lies beside the class folders; move it into one, or out of {folder}")
    return None if loose else [name for name, _, _ in names]


def _label_by_folders(
    readings: list[Samples], files: Sequence[str], folder: Path, model: ModelInputs
) -> None:
    if names := _class_folders(files, folder):
        for reading in readings:
            if model.task_name in (None, "classify"):
                label_by_name(reading, names, model, [each.name for each in subfolders(folder)])
            elif model.task_name not in ("segment", "detect"):
                label_by_cells(reading, names, model)


def _label_folders(images: Path, model: ModelInputs) -> list[Path]:
    """Those beside `images`, or beside the `images` that it lies in."""
    is_expected = model.task_name in ("segment", "detect") or model.dataset_file
    whole = images if len(images.parts) > 1 else images.absolute()
    if whole.parent.name.lower() in IMAGE_FOLDERS:
        return [each / whole.name for each in named_folders(whole.parent.parent, LABEL_FOLDERS)]
    return (
        named_folders(whole.parent, LABEL_FOLDERS)
        if is_expected and whole.name.lower() in IMAGE_FOLDERS
        else []
    )


def _coco_file(folder: Path, model: ModelInputs) -> Path | None:
    """In the folder or its `annotations`, or else named after it in the `annotations` above."""
    homes = [folder, *named_folders(folder, LABEL_FOLDERS)]
    files = [file for home in homes for file in sorted(home.glob("*.json"))]
    if len(files) > MOST_LISTINGS:  # one for each picture, which is another format
        return None
    for above in (folder / "..", folder / ".." / "..") if model.task_name in (None, "detect") else ():
        files += sorted(Path(os.path.normpath(above)).glob(f"annotations/*{folder.absolute().name}.json"))
    is_boxes = [file for file in files if not file.name.startswith(("captions", "person_keypoints", "."))]
    found = [file for file in is_boxes if coco.is_coco(file, model.options.encoding)]
    if len(found) > 1:
        raise InputError(
            f"{folder} has both {found[0]} and {found[1]}; name one as --data, and any other as --test-data"
        )
    return found[0] if found else None


def _with_masks(images: list[str], masks: list[str], source: Path, model: ModelInputs) -> list[Samples]:
    readings = read_images(images, str(source), model)
    for reading in readings if model.wants_labels else ():
        reading.annotations = Masks.of(images, masks, str(source), model)
    return readings


def _read_pictures(source: Path, model: ModelInputs) -> list[Samples]:
    if (model.task_name in (None, "detect")) and (listing := _coco_file(source, model)):
        return coco.read_coco(listing, model)
    inner, partners = named_folders(source, IMAGE_FOLDERS), named_folders(source, LABEL_FOLDERS)
    folder = inner[0] if inner and (partners or len(subfolders(source)) == 1) else source
    partners = partners if folder is not source else _label_folders(source, model)
    if not (files := find_files(folder, IMAGE_SUFFIXES)):
        raise InputError(f"{folder} holds no images ({', '.join(sorted(IMAGE_SUFFIXES))})")
    partners = [each for each in partners if each.is_dir()]
    for partner in partners if model.task_name != "detect" and model.wants_labels else ():
        if masks := find_files(partner, IMAGE_SUFFIXES):
            return _with_masks(files, masks_of(files, folder, masks, partner), source, model)
    if 2 * len(masks := list(filter(is_mask, files))) == len(files) and model.task_name in (None, "segment"):
        files = [file for file in files if not is_mask(file)]
        return _with_masks(files, masks_of(files, folder, masks, folder), source, model)
    readings = read_images(files, str(source), model)
    if not model.wants_labels:
        return readings
    for partner in (*partners, *([folder] if model.task_name == "detect" else [])):
        if yolo.label_by_files(readings, files, folder, partner, model):
            return readings
    if partners and model.task_name in (None, "segment", "detect"):
        wanted = {"segment": "masks", "detect": "YOLO labels or COCO file"}.get(
            model.task_name or "", "labels"
        )
        raise InputError(
            f"{partners[0]} holds no {wanted} for the images in {folder}; --columns label= does without"
        )
    _label_by_folders(readings, files, folder, model)
    return readings


def _read_recordings(files: list[str], folder: Path, model: ModelInputs) -> list[Samples]:
    readings = read_audio(files, str(folder), model)
    if not model.wants_labels:
        return readings
    texts = Spool(transcripts(files, model.options.encoding), model.scratch, str(folder))
    if model.task_name == "transcribe" and any(text is not None for text in texts):
        for file in [file for file, text in zip(files, texts, strict=True) if text is None]:
            raise InputError(f"{file} has no transcript, as the others have")
        for reading in readings:
            label_by_cells(reading, texts, model)
    else:
        _label_by_folders(readings, files, folder, model)
    return readings


def read_folder(folder: Path, model: ModelInputs) -> list[Samples]:
    if model.medium == "text":
        raise InputError(f"{folder} is a folder, and the model takes text; name a file in it")
    if model.medium == "audio" or not (model.medium or find_files(folder, IMAGE_SUFFIXES)):
        if recordings := find_files(folder, AUDIO_SUFFIXES):
            return _read_recordings(recordings, folder, model)
        if model.medium:
            raise InputError(f"{folder} holds no sound ({', '.join(sorted(AUDIO_SUFFIXES))})")
    return _read_pictures(folder, model)
