"""The model that ships, on its real encoder."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

pytest.importorskip("pydantic")
pytest.importorskip("transformers")

from pygraphnlp.discourse import read_relations
from pygraphnlp.discourse.classifier import SHIPPED_MODEL
from pygraphnlp.discourse.config import Config
from pygraphnlp.tasks import model_folder

SAMPLE = Path(__file__).parents[2] / "pygraphnlp" / "samples" / "relations-dev.tsv"


def test_it_is_the_frozen_preset_with_a_pinned_encoder_and_a_calibration():
    saved = model_folder.load(SHIPPED_MODEL, "discourse", ("weights", "calibration"))
    assert Config.read_saved(saved.config) == Config.of("frozen")
    [pin] = saved.encoders.values()
    assert pin.revision and pin.weights
    assert sum(path.stat().st_size for path in SHIPPED_MODEL.iterdir()) < 10_000_000


def test_it_answers_with_no_model_named_and_without_spacy():
    program = "import sys; sys.modules['spacy'] = None; from pygraphnlp.cli import main; main()"
    command = [sys.executable, "-c", program, "discourse", "predict", "--input", SAMPLE, "--output", "/dev/stdout"]
    lines = subprocess.run(command, stdout=subprocess.PIPE, text=True, check=True).stdout.splitlines()
    right = [json.loads(line)["label"] in one.labels for line, one in zip(lines, read_relations(SAMPLE), strict=True)]
    assert sum(right) >= 12  # of 16, where chance gives 4
