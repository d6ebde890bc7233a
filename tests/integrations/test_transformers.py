"""`ComputeMetrics` in a real Trainer, on tiny models with random weights."""

from types import SimpleNamespace

import numpy as np
import pytest

import calibrant as cb
from calibrant.integrations.transformers import ComputeMetrics

WAYS = [{}, {"batch_eval_metrics": True}, {"eval_do_concat_batches": False}]


def trainer_for(model, rows, compute, folder, **settings):
    import torch
    from transformers import Trainer, TrainingArguments

    def padded(batch):
        """Each batch has its own length, so that Trainer pads logits as well as labels."""
        return {
            name: torch.nn.utils.rnn.pad_sequence([row[name] for row in batch], True, -100 if name == "labels" else 0)
            if batch[0][name].ndim
            else torch.stack([row[name] for row in batch])
            for name in batch[0]
        }

    arguments = TrainingArguments(
        folder, per_device_eval_batch_size=4, use_cpu=True, report_to=[], disable_tqdm=True, **settings
    )
    return Trainer(model, arguments, padded, train_dataset=rows, eval_dataset=rows, compute_metrics=compute)


def tiny(head, **settings):
    import torch
    import transformers

    torch.manual_seed(0)
    sizes = {"vocab_size": 12, "n_positions": 16, "n_embd": 8, "n_layer": 1, "n_head": 1}
    config = transformers.GPT2Config(
        **sizes, initializer_range=0.5, pad_token_id=0, bos_token_id=1, eos_token_id=1, **settings
    )
    texts = [torch.randint(1, 12, (3 + k % 10,)) for k in range(42)]  # Some are as long as the vocabulary.
    return getattr(transformers, head)(config).eval(), texts


def assert_measures(metrics, logits, labels):
    import torch
    from torchmetrics.functional.classification import multiclass_calibration_error

    logits, labels = torch.cat(logits).detach(), torch.cat(labels)
    expected = {
        "eval_ece_loss": multiclass_calibration_error(logits.softmax(1), labels, logits.shape[1]),
        "eval_nll_loss": torch.nn.functional.cross_entropy(logits, labels),
        "eval_accuracy": (logits.argmax(1) == labels).float().mean(),
    }
    assert {name: metrics[name] for name in expected} == pytest.approx(
        {k: v.item() for k, v in expected.items()}, abs=1e-5
    )


@pytest.mark.frameworks
@pytest.mark.parametrize("way", WAYS)
def test_a_causal_model_is_judged_on_the_next_token(way, tmp_path):
    model, texts = tiny("GPT2LMHeadModel")
    rows = [{"input_ids": text, "labels": text.clone()} for text in texts]
    for row in rows:
        row["labels"][:2] = -100  # The prompt.
    for row in rows[4:8]:
        row["labels"][:] = -100  # A whole batch with nothing to measure.
    compute, measured = ComputeMetrics(causal=True), texts[:4] + texts[8:]
    trainer = trainer_for(model, rows, compute, tmp_path, **way)
    for _ in range(2):
        metrics = trainer.evaluate()
        assert_measures(metrics, [model(t[None]).logits[0, 1:-1] for t in measured], [t[2:] for t in measured])
        assert (compute.report.n, compute.report.n_clusters) == (sum(len(text) - 2 for text in measured), 38)


@pytest.mark.frameworks
@pytest.mark.parametrize("way", WAYS)
def test_token_labels_are_not_shifted_and_other_outputs_are_passed_over(way, tmp_path):
    model, texts = tiny("GPT2ForTokenClassification", num_labels=3, output_hidden_states=True)
    rows = [{"input_ids": text, "labels": text % 3} for text in texts]
    metrics = trainer_for(model, rows, ComputeMetrics(causal=False), tmp_path, **way).evaluate()
    assert_measures(metrics, [model(text[None]).logits[0] for text in texts], [text % 3 for text in texts])


@pytest.mark.frameworks
def test_training_keeps_the_checkpoint_with_the_least_error(tmp_path):
    model, texts = tiny("GPT2ForSequenceClassification", num_labels=3)
    rows = [{"input_ids": text, "labels": text[-1] % 3} for text in texts]
    choosing = {"metric_for_best_model": "ece_loss", "load_best_model_at_end": True, "learning_rate": 0.05}
    trainer = trainer_for(
        model, rows, ComputeMetrics(), tmp_path, eval_strategy="epoch", save_strategy="epoch", **choosing
    )
    trainer.train()
    history = [entry["eval_ece_loss"] for entry in trainer.state.log_history if "eval_ece_loss" in entry]
    metrics = trainer.evaluate()
    assert metrics["eval_ece_loss"] == pytest.approx(min(history))
    assert min(history) < max(history)
    assert_measures(metrics, [model.eval()(text[None]).logits for text in texts], [text[-1:] % 3 for text in texts])


def batch(predictions, labels):
    return SimpleNamespace(predictions=predictions, label_ids=labels)


def test_what_could_be_misread_is_refused():
    tokens, labels = np.zeros((2, 4, 3)), np.zeros((2, 4), int)
    for causal, given, words in [
        (None, batch(tokens, labels), "causal=True"),
        (True, batch(tokens[:, 0], labels[:, 0]), "no tokens"),
        (True, batch(tokens.argmax(2), labels), "preprocess_logits_for_metrics"),
        (None, batch((tokens[:, 0], tokens[:, 1]), (labels[:, 0], labels[:, 1])), "several sets"),
    ]:
        with pytest.raises(cb.InputError, match=words):
            ComputeMetrics(causal=causal)(given)


def test_a_refused_evaluation_leaves_no_rows_for_the_next():
    compute, good = ComputeMetrics(), batch(np.zeros((2, 4)), np.array([0, 1]))
    compute(good, compute_result=False)
    with pytest.raises(cb.InputError, match="NaN"):
        compute(batch(np.full((2, 4), np.nan), np.array([0, 1])), compute_result=False)
    assert compute(good)["ece_loss"] == pytest.approx(0.25)
    assert compute.report.n == 2


def test_two_columns_mean_class_1_unless_the_view_is_top_label():
    given = batch(np.log([[0.75, 0.25], [0.25, 0.75]]), np.array([1, 1]))
    assert ComputeMetrics()(given)["ece_loss"] == pytest.approx(0.5)
    assert ComputeMetrics(view="top-label")(given)["ece_loss"] == pytest.approx(0.25)


@pytest.mark.frameworks
def test_an_interrupted_evaluation_leaves_no_rows_for_the_next(tmp_path):
    import torch

    model, texts = tiny("GPT2ForSequenceClassification", num_labels=3)
    rows = [{"input_ids": text, "labels": torch.tensor(k % 3)} for k, text in enumerate(texts)]
    trainer = trainer_for(model, rows, compute := ComputeMetrics(), tmp_path, batch_eval_metrics=True)
    steps = iter(range(100))

    def interrupt(*_):
        if next(steps) == 3:
            raise KeyboardInterrupt

    model.register_forward_hook(interrupt)
    with pytest.raises(KeyboardInterrupt):
        trainer.evaluate()
    trainer.evaluate()
    assert compute.report.n == len(rows)


@pytest.mark.parametrize("n_classes", [2, 3])
@pytest.mark.parametrize("loss_shape", [(), (1,), (2,), (6,)])
def test_a_loss_before_the_logits_is_passed_over(loss_shape, n_classes):
    labels = np.arange(6) % n_classes
    outputs = np.full(loss_shape, 9.0), np.zeros((6, n_classes)), np.ones((6, 5))
    assert ComputeMetrics()(batch(outputs, labels))["nll_loss"] == pytest.approx(np.log(n_classes))
    assert ComputeMetrics()(batch((np.zeros(6), np.ones((6, 5))), labels % 2))["nll_loss"] == pytest.approx(np.log(2))
