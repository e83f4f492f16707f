"""Whether any kept file is wrong, over seeded models that the harness has not been fitted to.

    python benchmarks/generated_models.py export 1000 1300 models/ > export.jsonl
    python benchmarks/generated_models.py tune 2000 2060 models/ > tune.jsonl

The numbers are a range of seeds, and each model stays in the folder with its files. Each gives a line of
JSON, and the totals go to standard error.
For `tune`, seeds with a branch on values are passed over, and others are taken in their place.
"""

import itertools
import json
import multiprocessing
import os
import sys
import traceback
from collections import Counter
from functools import partial
from pathlib import Path

import harness  # noqa: F401 - before onnxruntime, to turn off its telemetry

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
import generated


def run(command, home, seed):
    generated.torch.set_num_threads(1)
    (folder := Path(home, str(seed))).mkdir(parents=True)
    try:
        return generated.run_model(seed, folder, command)
    except Exception:
        return {"seed": seed, "traceback": traceback.format_exc()}


def totals(outcomes):
    ran = [each for each in outcomes if "traceback" not in each]
    plain = [each for each in ran if not each["branches_on_values"]]
    exported = [each for each in plain if each["variants"]["ort-fp32"][0] == "ok"]
    ranges = [each["variants"]["ort-fp32"][2] for each in exported]
    yield f"{len(outcomes)} models, {len(outcomes) - len(ran)} exceptions"
    yield f"wrong files: {sum(len(each['wrong']) for each in ran)}"
    yield f"without a branch on values, {len(exported)} of {len(plain)} export"
    yield f"of those, {sum(each['branches'] > 1 for each in ranges)} keep several branches on sizes"
    statuses = Counter((name, state[0]) for each in ran for name, state in each["variants"].items())
    yield from (f"{name} {status}: {count}" for (name, status), count in sorted(statuses.items()))
    if tuned := [each for each in ran if "steps" in each]:
        yield f"tuned files in INT8: {sum(not each['fp32_because'] for each in tuned)}"
        yield f"steps taken: {sum(len(each['steps']) for each in tuned)}"
        yield f"candidates that could not be built or run: {sum(len(each['errors']) for each in tuned)}"


if __name__ == "__main__":
    command, first, end, home = sys.argv[1], int(sys.argv[2]), int(sys.argv[3]), sys.argv[4]
    wanted = (
        s
        for s in itertools.count(first)
        if command == "export" or not generated.generate(s).branches_on_values
    )
    seeds, outcomes = list(itertools.islice(wanted, end - first)), []
    with multiprocessing.get_context("spawn").Pool(len(os.sched_getaffinity(0))) as pool:
        for outcome in pool.imap_unordered(partial(run, command, home), seeds):
            print(json.dumps(outcome), flush=True)
            outcomes.append(outcome)
    print("\n".join(totals(outcomes)), file=sys.stderr)
