"""Which column of a table of texts, pictures or sounds plays which part."""

from harness.core import InputError
from harness.core.options import Role
from harness.inputs.data.labels import class_numbers
from harness.inputs.data.model_inputs import Medium, ModelInputs
from harness.inputs.data.tables.delimited import LABEL_NAMES
from harness.inputs.data.tables.table import Table, key

FILES = ("file_name", "filename", "file", "path", "filepath", "file_path")
HEADINGS: dict[Medium, tuple[str, ...]] = {
    "text": ("text", "sentence", "tokens", "words"),
    "image": ("image", "img", "image_path", *FILES),
    "audio": ("audio", "audio_filepath", "audio_path", "wav", "wav_filename", *FILES),
}
PAIRS = (
    ("text", "text_pair"), ("sentence1", "sentence2"), ("text1", "text2"), ("text_a", "text_b"),
    ("premise", "hypothesis"), ("question1", "question2"), ("question", "context"), ("question", "passage"),
    ("question", "sentence"), ("query", "passage"), ("query", "document"), ("query", "text"),
)  # fmt: skip
GROUPS = ("qid", "query_id", "group")
WORDS_IN_A_TEXT = 4

Roles = dict[Role, list[int]]


def known_headings(model: ModelInputs, *media: Medium) -> set[str]:
    """One of these marks a header."""
    asked = {key(name) for names in model.columns.values() for name in names}
    usual = [name for medium in media for name in HEADINGS[medium]]
    usual += [name for pair in PAIRS for name in pair] if "text" in media else []
    return asked | ({*usual, *LABEL_NAMES} if not model.columns.keys() & set(media) else set())


def asked_roles(table: Table, model: ModelInputs) -> Roles:
    """To predict, a table need not have the labels, and may have its samples under a usual name."""
    roles: Roles = {}
    for role, names in model.columns.items():
        is_missing = not all(table.find(name) is not None or name.isdecimal() for name in names)
        if model.predicting and is_missing and (role != "features" or not table.headings):
            continue
        roles[role] = [table.column(name) for name in names]
        if len(names) > 1 and role not in ("label", "features"):
            raise InputError(f"--columns: {role} is one column, not {len(names)}")
    return roles


def label_columns(table: Table, model: ModelInputs, *headings: str) -> list[int] | None:
    """One of a usual name, or one for each class."""
    if model.task_name == "multi-label" and model.classes:
        numbers = class_numbers(model.classes, table.headings)
        if set(numbers.values()) >= set(range(len(model.classes))):
            by_number = {number: name for name, number in numbers.items()}
            return [table.headings.index(by_number[number]) for number in range(len(model.classes))]
    found = table.find(*LABEL_NAMES, *headings)
    return None if found is None else [found]


def _sample_roles(table: Table, model: ModelInputs, medium: Medium) -> Roles:
    pairs = [pair for pair in PAIRS if medium == "text" and set(pair) <= set(table.keys)]
    if len(pairs) > 1 or (pairs and model.task_name == "embed"):
        names = dict.fromkeys(name for pair in pairs for name in pair)
        raise InputError(
            f"{table.source} has the texts {', '.join(names)}; choose with --columns text={pairs[0][0]}"
        )
    if pairs:
        return {"text": [table.column(pairs[0][0])], "text_pair": [table.column(pairs[0][1])]}
    if not table.headings and table.width <= 2 and medium == "text":
        return dict(zip(("text", "text_pair"), ([column] for column in range(table.width)), strict=False))
    if (found := table.find(*HEADINGS[medium])) is None:
        advice = (
            f"name the one to read with --columns {medium}=NAME, or by its place from 1 if there is no header"
        )
        lines = ". Plain lines of text go in a .txt file" if medium == "text" else ""
        raise InputError(
            f"{table.source} has no column named {medium}, only {table.names()}; {advice}{lines}"
        )
    return {medium: [found]}


def _holds_texts(table: Table, column: int) -> bool:
    words = sorted(len(cell.split()) if isinstance(cell, str) else 0 for cell in table.first_cells(column))
    return bool(words) and words[len(words) // 2] >= WORDS_IN_A_TEXT


def unread_columns(table: Table, roles: Roles) -> list[int]:
    used = {column for columns in roles.values() for column in columns}
    return [
        column
        for column in range(table.width)
        if column not in used and not table.numbers_rows(column) and any(table.first_cells(column))
    ]


def _refuse_unclear(table: Table, roles: Roles, model: ModelInputs, medium: Medium) -> None:
    others = [
        column for column in unread_columns(table, roles) if not key(table.name(column)).endswith("_id")
    ]
    if medium == "text" and "text_pair" not in roles and "text" not in model.columns:
        for column in [column for column in others if _holds_texts(table, column)]:
            text = f"--columns text={table.name(roles['text'][0])}"
            raise InputError(
                f"{table.source} has a second text in {table.name(column)}; give "
                f"{text},text_pair={table.name(column)} to read pairs, or {text} to leave it out"
            )
    if others and model.wants_labels and "label" not in roles and not model.columns:
        raise InputError(
            f"{table.source} has no column named label, and {table.names(others)} could hold one; give "
            f"--columns label={table.name(others[-1])}, or --columns label= to do without"
        )


def find_roles(table: Table, model: ModelInputs, medium: Medium) -> Roles:
    roles, task = asked_roles(table, model), model.task
    for role in roles.keys() - {medium, "label", "group", *(["text_pair"] if medium == "text" else [])}:
        raise InputError(f"--columns names {role}, but the model takes {medium}")
    if medium not in roles:
        roles = _sample_roles(table, model, medium) | roles
    elif medium == "text" and "text_pair" not in roles and (pair := table.find("text_pair")) is not None:
        roles |= {"text_pair": [pair]} if [pair] != roles["text"] and model.task_name != "embed" else {}
    taken = {column for columns in roles.values() for column in columns}
    headings = task.label_headings if task else ("relevance", "relevant", "score")
    if (labels := label_columns(table, model, *headings, "target", "class")) and not taken & set(labels):
        roles.setdefault("label", labels)
    if (group := table.find(*GROUPS)) is not None and group not in taken:
        roles.setdefault("group", [group])
    if task and task.takes_pairs and medium == "text" and "text_pair" not in roles:
        raise InputError(
            f"{task.name} takes pairs of texts, and {table.source} has {table.names()}; name both, as in "
            "--columns text=query,text_pair=passage"
        )
    _refuse_unclear(table, roles, model, medium)
    return {role: columns for role, columns in roles.items() if columns}
