"""A run's output folder: checkpoints while it runs, the best model and a record once it ends."""

import json
import shutil
from pathlib import Path
from typing import Any

import torch
from transformers import TrainerCallback, TrainerControl, TrainerState, TrainingArguments

from g2g.errors import InputError
from g2g.formats import files
from g2g.nn.task_model import TaskModel


class RunFolder:
    def __init__(self, path: str, settings: dict[str, Any]) -> None:
        """`settings` are whatever decides the result."""
        self.path, self.settings = Path(path), settings
        self.checkpoints = self.path / "checkpoints"
        self._record = self.path / "training.json"

    def check(self, resume: bool) -> None:
        if self.path.exists() and not self.path.is_dir():
            raise InputError(f"--out: {self.path} is a file")
        is_taken = (self.path / "config.json").exists() or self.last_checkpoint() is not None
        if is_taken and not (resume and self._record.exists()):
            raise InputError(
                f"--out: {self.path} holds a model or a run; pass --resume, or choose another folder"
            )
        earlier = self._read()["settings"] if is_taken else self.settings
        for name, value in self.settings.items():
            if earlier.get(name, value) != value:
                raise InputError(f"--resume: the run in {self.path} has {name} {earlier[name]}, not {value}")

    def is_finished(self) -> bool:
        return (self.path / "config.json").exists() and "best" in self._read()

    def last_checkpoint(self) -> str | None:
        """A run may have been killed while it wrote one."""
        whole = [marker.parent for marker in self.checkpoints.glob("checkpoint-*/whole")]
        return str(max(whole, key=lambda path: int(path.name.split("-")[1]))) if whole else None

    def begin(self) -> None:
        self.path.mkdir(parents=True, exist_ok=True)
        self._write({})

    def finish(self, model: TaskModel, best: dict[str, float], log: list[dict[str, float]]) -> None:
        staged = self.checkpoints / "best"
        model.save_pretrained(staged)
        self._write({"best": best, "log": log})
        # config.json comes last: until it is there, the folder is not a model.
        for entry in sorted(staged.iterdir(), key=lambda entry: entry.name == "config.json"):
            shutil.rmtree(self.path / entry.name, ignore_errors=True)
            entry.replace(self.path / entry.name)
        shutil.rmtree(self.checkpoints)

    def _read(self) -> dict[str, Any]:
        return json.loads(self._record.read_text(encoding="utf-8"))

    def _write(self, results: dict[str, Any]) -> None:
        with files.replacing(str(self._record)) as file:
            json.dump({"settings": self.settings, **results}, file, indent=1)


class Checkpoints(TrainerCallback):
    """Adds a checkpoint every so many steps. Marks each one as whole, and only then removes older ones."""

    def __init__(self, every: int) -> None:
        self.every = every

    def on_step_end(
        self, args: TrainingArguments, state: TrainerState, control: TrainerControl, **_: Any
    ) -> None:
        # The end of an epoch saves after it has scored; a checkpoint from just before would skip the scoring.
        ends_epoch = state.global_step >= state.max_steps or float(state.epoch or 0).is_integer()
        control.should_save = state.global_step % self.every == 0 and not ends_epoch

    def on_save(
        self, args: TrainingArguments, state: TrainerState, control: TrainerControl, **_: Any
    ) -> None:
        if torch.distributed.is_initialized():
            torch.distributed.barrier()  # Each process writes its own random state.
        if state.is_world_process_zero:
            newest = Path(str(args.output_dir), f"checkpoint-{state.global_step}")
            (newest / "whole").touch()
            for other in newest.parent.glob("checkpoint-*"):
                if other.name not in (newest.name, f"checkpoint-{state.best_global_step}"):
                    shutil.rmtree(other)
