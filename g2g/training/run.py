"""One training run, from flags to a saved model."""

import argparse
import hashlib
import sys
from pathlib import Path
from typing import Any

import torch
from transformers import AutoModel, AutoTokenizer, PrinterCallback, TrainingArguments, set_seed

from g2g import tasks
from g2g.errors import InputError
from g2g.formats import files
from g2g.formats.document import Document, sentences_of
from g2g.nn.precision import uses_bfloat16
from g2g.training.batches import TokenBatches
from g2g.training.folder import Checkpoints, RunFolder
from g2g.training.progress import Report
from g2g.training.trainer import RefinementTrainer, make_optimizer

_NOT_SETTINGS = {
    "command",
    "config",
    "out",
    "resume",
    "save_steps",
    "quiet",
    "device",
    "memory",
    "train",
    "dev",
}


def train(options: argparse.Namespace) -> None:
    recipe = tasks.recipe(options.task)
    gold_train, gold_dev = (_read(options, name) for name in ("train", "dev"))
    settings = {name: value for name, value in vars(options).items() if name not in _NOT_SETTINGS}
    folder = RunFolder(options.out, settings | {"train": _digest(gold_train), "dev": _digest(gold_dev)})
    folder.check(options.resume)
    if folder.is_finished():
        print(f"{options.out}: this run has already finished", file=sys.stderr)
        return
    checkpoint = folder.last_checkpoint()

    arguments = _trainer_arguments(options, folder, recipe.BEST_BY)
    set_seed(options.seed)
    transformer, tokenizer = _open_encoder(options.encoder)
    model, train_inputs, dev_inputs = recipe.prepare(options, transformer, gold_train, gold_dev)
    model.tokenizer = tokenizer
    for encoder in model.encoders():
        encoder.transformer.get_input_embeddings().requires_grad_(not options.freeze_embeddings)
    items = model.to(arguments.device).make_items(train_inputs, gold_train)
    dev_items = model.make_items(dev_inputs)  # Bad development data stops the run now, not after an epoch.
    report = Report(quiet=options.quiet or arguments.process_index > 0)
    if hasattr(recipe, "fit_memory"):
        batches = TokenBatches(
            [*map(len, items)], options.batch_tokens, 0, int, processes=arguments.world_size
        )
        report.bar.console.print(recipe.fit_memory(model, items, dev_items, batches.most_tokens(), options))
    rates = options.learning_rate, options.new_learning_rate, options.table_learning_rate

    def score() -> dict[str, float]:
        return recipe.score(
            model, gold_dev, list(model.predict_many(dev_inputs, precision=options.precision))
        )

    trainer = RefinementTrainer(
        model,
        arguments,
        train_dataset=items,
        eval_dataset=dev_inputs,
        optimizers=(make_optimizer(model, *rates), None),
        callbacks=[report, Checkpoints(options.save_steps)],
        passes=min(options.passes, options.training_passes),
        batch_tokens=options.batch_tokens,
        score=score,
    )
    trainer.remove_callback(PrinterCallback)
    set_seed(options.seed + arguments.process_index)  # Each process drops different units.
    if trainer.is_world_process_zero():
        folder.begin()
    with report.bar:
        trainer.train(resume_from_checkpoint=checkpoint)
    trainer.accelerator.wait_for_everyone()
    if trainer.is_world_process_zero():
        log, metric = trainer.state.log_history, f"eval_{recipe.BEST_BY}"
        best = max((entry for entry in reversed(log) if metric in entry), key=lambda entry: entry[metric])
        folder.finish(model, best, log)
        report.bar.console.print(
            f"saved the model of epoch {best['epoch']:.3g} in {options.out}", markup=False
        )
    trainer.accelerator.end_training()


def _read(options: argparse.Namespace, name: str) -> list[Document]:
    paths = getattr(options, name)
    documents = list(files.read(paths, task=options.task))
    if not any(each.words or each.nodes for each in sentences_of(documents)):
        raise InputError(f"--{name}: {', '.join(paths)} has no sentences")
    return documents


def _digest(documents: list[Document]) -> str:
    digest = hashlib.sha256()
    for document in documents:
        digest.update(ascii(document).encode())
    return f"sha256:{digest.hexdigest()[:16]}"


def _open_encoder(name: str) -> tuple[Any, Any]:
    try:
        return AutoModel.from_pretrained(name, dtype=torch.float32), AutoTokenizer.from_pretrained(name)
    except OSError as error:
        cause = (
            str(error).splitlines()[0] if Path(name).exists() else "no such folder, and not found on the hub"
        )
        raise InputError(f"--encoder {name}: {cause}") from error


def _trainer_arguments(options: argparse.Namespace, folder: RunFolder, best_by: str) -> TrainingArguments:
    arguments = TrainingArguments(
        output_dir=str(folder.checkpoints),
        num_train_epochs=options.epochs,
        max_steps=options.max_steps or -1,
        warmup_steps=0.06,
        seed=options.seed,
        use_cpu=options.device.type == "cpu",
        bf16=uses_bfloat16(options.precision, options.device),
        logging_strategy="epoch",
        eval_strategy="epoch",
        save_strategy="epoch",
        load_best_model_at_end=True,
        metric_for_best_model=best_by,
        ddp_find_unused_parameters=False,
        ddp_broadcast_buffers=False,
        disable_tqdm=True,
        report_to="none",
    )
    arguments._n_gpu = min(arguments.n_gpu, 1)  # DataParallel cannot split a packed row; torchrun serves.
    return arguments
