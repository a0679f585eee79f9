"""A run that an earlier release began must resume. The pinned settings were recorded by the first release."""

import dataclasses
import json
from pathlib import Path

import pytest
import torch

import g2g
from g2g.training.folder import RunFolder
from g2g.training.settings import digest

PINNED = json.loads(Path(__file__).with_name("first_release_runs.json").read_text())
FILES = {"srl": "a.conll", "coref": "story.jsonl", "graph": "graph.jsonl"}


@pytest.fixture
def resume(tmp_path, capsys, monkeypatch):
    """Resumes a finished run that has these settings, which checks them and trains nothing."""

    def run(settings, **flags):
        monkeypatch.chdir(tmp_path)
        monkeypatch.setattr("g2g.loading.load", lambda folder: torch.nn.Identity())
        name = FILES.get(settings["task"], "a.conllu")
        Path(name).write_text(PINNED["files"][name], encoding="utf-8")
        Path("training.json").write_text(json.dumps({"settings": settings, "best": {}}))
        Path("config.json").touch()
        g2g.train(settings["task"], name, name, "encoder", ".", resume=True, **flags)
        assert "already finished" in capsys.readouterr().err

    return run


@pytest.mark.parametrize("task", PINNED["settings"])
def test_the_first_releases_settings_and_digests_still_hold(task, resume, monkeypatch):
    check, found = RunFolder.check, {}
    monkeypatch.setattr(RunFolder, "check", lambda self, on: (found.update(self.settings), check(self, on)))
    resume(PINNED["settings"][task])
    assert PINNED["settings"][task].items() <= found.items()


def test_an_option_that_the_record_lacks_does_not_block_resuming(resume):
    settings = PINNED["settings"]["parser"]
    resume({name: value for name, value in settings.items() if name != "seed"}, seed=3)
    with pytest.raises(g2g.InputError, match="has seed 0, not 3"):
        resume(settings, seed=3)


def test_a_new_field_changes_the_digest_only_when_it_is_set():
    @dataclasses.dataclass
    class Later(g2g.Document):
        notes: list[str] = dataclasses.field(default_factory=list)

    sentences = [g2g.Sentence([g2g.Word("a")])]
    assert digest([Later(sentences)]) == digest([g2g.Document(sentences)])
    assert digest([Later(sentences, notes=["x"])]) != digest([g2g.Document(sentences)])
