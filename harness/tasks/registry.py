"""Every task by name."""

from harness.core.options import OutputKind, TaskName
from harness.records import Signature, TaskSpec
from harness.tasks.answer import Answer
from harness.tasks.base import Judge, Task
from harness.tasks.classify import Classify, ClassJudge
from harness.tasks.detect import Detect
from harness.tasks.embed import CosineJudge, Embed
from harness.tasks.multi_label import MultiLabel
from harness.tasks.rank import Rank
from harness.tasks.regress import Regress
from harness.tasks.segment import Segment
from harness.tasks.tag import Tag
from harness.tasks.transcribe import Transcribe

TASKS: dict[TaskName, type[Task]] = {
    task.name: task
    for task in (Classify, MultiLabel, Regress, Embed, Rank, Tag, Answer, Segment, Detect, Transcribe)
}


def task_of(spec: TaskSpec) -> Task:
    return TASKS[spec.name](spec)


def _judge_of_kind(name: str, kind: OutputKind, task: TaskSpec | None) -> Judge:
    if kind == "embeddings":
        return CosineJudge(Embed(TaskSpec(name="embed", origin="", outputs=[name])))
    if task and name in task.outputs:
        return ClassJudge(Classify(task))
    return ClassJudge(Classify(TaskSpec(name="classify", origin="", outputs=[name], activation="softmax")))


def judges_for(signature: Signature) -> list[Judge]:
    """The task's first. Other logits and embeddings are judged too, as is each token's or pixel's class."""
    task = signature.task
    judges = [task_of(task).judge()] if task else []
    done = task.outputs if task and isinstance(judges[0], ClassJudge | CosineJudge) else []
    kinds = {
        name: kind for name, kind in signature.output_kinds.items() if kind != "values" and name not in done
    }
    return judges + [_judge_of_kind(name, kind, task) for name, kind in kinds.items()]
