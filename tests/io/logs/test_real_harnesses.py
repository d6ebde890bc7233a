"""Run the real lm-evaluation-harness and the real Inspect, and read what they wrote."""

import json
import math
import os
import subprocess
import sys

import numpy as np
import pytest
from pytest import approx

import calibrant as cb

pytestmark = pytest.mark.frameworks

QUESTIONS = [
    ("The capital of France is", ["Paris", "a kind of cheese", "Rome"], 0),
    ("Two plus two is", ["3", "4", "1", "0"], 1),
    ("The opposite of hot is", ["an umbrella", "cold"], 1),
    ("Cats like to chase", ["the tax inspector", "mice", "thé glacé"], 1),
    ("Water freezes into", ["ice", "the air", "a", "sand"], 0),
    ("One minus one is", ["1", "0", "2"], 1),
    ("The sun rises in the", ["morning of the day", "x", "east"], 2),
    ("A week has seven", ["years", "days of work and rest"], 1),
]
CHOICE = {"output_type": "multiple_choice", "doc_to_text": "question", "doc_to_choice": "choices"}
GENERATION = {
    "output_type": "generate_until",
    "doc_to_text": "yes no yes yes no no yes no yes",
    "doc_to_target": "parity",
    "generation_kwargs": {"until": ["\n"], "max_gen_toks": 2, "do_sample": True, "temperature": 0.8},
    "repeats": 5,
}
PICK = {"function": "regex", "regex_pattern": r"(\S+)"}
FIRST = {"function": "take_first"}
TASKS = {
    "by_index": (CHOICE | {"doc_to_target": "gold"}, ["acc", "acc_norm", "acc_bytes", "acc_mutual_info"]),
    "by_text": (CHOICE | {"doc_to_target": "answer"}, ["acc", "acc_norm"]),
    "shared_ending": (
        CHOICE | {"doc_to_text": "{{doc_gold}}", "doc_to_choice": "contexts", "doc_to_target": "ending"},
        ["acc"],
    ),
    "sampled": (
        GENERATION
        | {
            "filter_list": [
                {"name": "first", "filter": [PICK, FIRST]},
                {"name": "maj@5", "filter": [PICK, {"function": "majority_vote"}, FIRST]},
            ]
        },
        ["exact_match"],
    ),
}


@pytest.fixture(scope="module")
def harness_run(tmp_path_factory):
    """The run's folder, and the harness's own scores."""
    folder = tmp_path_factory.mktemp("harness")
    rows = [
        {
            "question": question,
            "choices": choices,
            "gold": gold,
            "answer": choices[gold],
            "parity": ["yes", "no"][n % 2],
        }
        | {"contexts": [f"{question} {choice}" for choice in choices[:2]], "doc_gold": n % 2, "ending": "as we know."}
        for n, (question, choices, gold) in enumerate(QUESTIONS)
    ]
    (folder / "quiz.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    source = {"dataset_path": "json", "dataset_kwargs": {"data_files": {"test": str(folder / "quiz.jsonl")}}}
    for name, (task, metrics) in TASKS.items():
        listed = [{"metric": metric, "aggregation": "mean", "higher_is_better": True} for metric in metrics]
        config = {"task": name, "test_split": "test", "metric_list": listed} | source | task
        (folder / f"{name}.yaml").write_text(json.dumps(config))
    command = [sys.executable, "-m", "lm_eval", "--model", "hf", "--model_args", "pretrained=distilbert/distilgpt2"]
    command += ["--device", "cpu", "--batch_size", "16", "--include_path", folder, "--tasks", ",".join(TASKS)]
    quiet = {"HF_UPDATE_DOWNLOAD_COUNTS": "0", "HF_HUB_DISABLE_TELEMETRY": "1", "OMP_NUM_THREADS": "1"}
    done = subprocess.run(
        [*command, "--log_samples", "--output_path", folder / "run"],
        env=os.environ | quiet | {"HF_DATASETS_CACHE": str(folder / "cache")},
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stderr[-3000:]
    return folder / "run", json.loads(next(folder.rglob("results_*.json")).read_text())["results"]


def logged(run, task):
    return [json.loads(line) for line in next(run.rglob(f"samples_{task}_*")).read_bytes().splitlines()]


@pytest.mark.parametrize(
    ("task", "metric"), [(task, metric) for task in TASKS if task != "sampled" for metric in TASKS[task][1]]
)
def test_choices_reproduce_the_harness_accuracy(harness_run, task, metric):
    run, scores = harness_run
    predictions = cb.read(run, task=task, metric=metric)
    assert cb.evaluate(predictions).accuracy == approx(scores[task][f"{metric},none"])
    true = [n % 2 if task == "shared_ending" else gold for n, (_, _, gold) in enumerate(QUESTIONS)]
    assert predictions.labels.tolist() == true


def test_confidence_is_the_softmax_of_the_logged_likelihoods(harness_run):
    run, _ = harness_run
    odds = [np.exp([float(value) for value, _ in row["filtered_resps"]]) for row in logged(run, "by_text")]
    assert cb.read(run, task="by_text").pairs.values == approx([each.max() / each.sum() for each in odds])


@pytest.mark.parametrize("chosen", ["first", "maj@5"])
def test_agreement_reproduces_the_harness_vote(harness_run, chosen):
    run, scores = harness_run
    predictions = cb.read(run, task="sampled", filter=chosen)
    assert predictions.source == "agreement across 5 samples"
    assert len(predictions) == len(QUESTIONS)
    assert cb.evaluate(predictions).accuracy == approx(scores["sampled"]["exact_match,maj@5"])


def test_a_whole_run_has_its_tasks_as_groups(harness_run, run_json):
    run, scores = harness_run
    groups = run_json("report", run)["groups"]
    assert {task: group["accuracy"] for task, group in groups.items()} == approx(
        {task: scores[task]["acc,none"] for task in TASKS if task != "sampled"}
    )


# Per question: the true letter, and the answer in each of three epochs.
SCRIPT = {"q/0": ("A", "AAB"), "q/1": ("B", "CBB"), "q/2": ("C", "AAA"), "q/3": ("A", "AAA")}


@pytest.fixture(scope="module", params=["eval", "json"])
def inspect_log(request, tmp_path_factory):
    from inspect_ai import Task, eval
    from inspect_ai.dataset import Sample
    from inspect_ai.model import Logprob, Logprobs, ModelOutput, ModelUsage, TopLogprob, get_model
    from inspect_ai.scorer import choice
    from inspect_ai.solver import multiple_choice

    remaining = {name: iter(answers) for name, (_, answers) in SCRIPT.items()}

    def reply(messages, *_):
        letter = next(next(answers for name, answers in remaining.items() if name in messages[-1].text))
        top = {f" {letter}": 0.5, letter: 0.1, " D": 0.2, " The": 0.1, " never": 0}
        top = [TopLogprob(token=token, logprob=math.log(p) if p else -math.inf) for token, p in top.items()]
        tokens = [Logprob(token=token, logprob=-0.25) for token in ("Confidence", ": 80%", "\n", "ANSWER", ":")]
        tokens.append(Logprob(token=f" {letter}", logprob=math.log(0.5), top_logprobs=top))
        output = ModelOutput.from_content("mockllm", "".join(token.token for token in tokens))
        output.choices[0].logprobs = Logprobs(content=tokens)
        output.usage = ModelUsage(input_tokens=1, output_tokens=1, total_tokens=2)  # Or it would fetch a tokenizer.
        return output

    samples = [
        Sample(input=name, id=name, target=true, choices=["w", "x", "y", "z"], metadata={"half": name > "q/1"})
        for name, (true, _) in SCRIPT.items()
    ]
    folder = tmp_path_factory.mktemp("inspect")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("XDG_DATA_HOME", str(tmp_path_factory.mktemp("home")))
        (log,) = eval(
            Task(samples, solver=multiple_choice(), scorer=choice(), epochs=3, name="quiz"),
            model=get_model("mockllm/model", custom_outputs=reply),
            log_dir=str(folder),
            log_format=request.param,
            display="none",
            ctl_server=False,
        )
    assert log.status == "success", log.error
    return folder, log.results.scores[0].metrics["accuracy"].value


def test_inspect_gives_all_three_kinds(inspect_log):
    folder, accuracy = inspect_log
    token, stated, votes = (cb.read(folder, source=kind) for kind in ("token", "verbalised", "agreement"))
    assert cb.evaluate(token).accuracy == cb.evaluate(stated).accuracy == approx(accuracy) == approx(7 / 12)
    assert token.pairs.values == approx([0.6 / 0.8] * 12)
    assert stated.pairs.values == approx([0.8] * 12)
    assert sorted(token.cluster) == sorted([*SCRIPT] * 3)
    found = dict(zip(votes.ids, zip(votes.pairs.values, votes.pairs.outcomes, strict=True), strict=True))
    assert found == {"q/0": (2 / 3, 1), "q/1": (2 / 3, 1), "q/2": (1, 0), "q/3": (1, 1)}


def test_inspect_metadata_gives_groups(inspect_log, run_json):
    groups = run_json("report", inspect_log[0], "--source", "verbalised", "--by", "half")["groups"]
    assert {name: group["accuracy"] for name, group in groups.items()} == approx({"False": 4 / 6, "True": 3 / 6})
