import os
import pickle
import sys

import numpy as np
import pytest
from numpy.testing import assert_allclose

from fastml.features.encoder.loading import load_encoder
from tests.features.encoder import toy

A, B, C = toy.WORDS[3:6]


def encoder_in(folder, model=None, **configs):
    return load_encoder(toy.write_folder(folder, model, **configs), verbose=False)


def unit(vector):
    return vector / np.linalg.norm(vector)


@pytest.mark.parametrize(
    ("configs", "expected"),
    [
        ({}, toy.TABLE[[1, 3, 4, 5]].mean(axis=0)),
        ({"Pooling": {"pooling_mode_cls_token": True, "pooling_mode_mean_tokens": False}}, toy.TABLE[1]),
        ({"Pooling": {"pooling_mode_max_tokens": True}}, toy.TABLE[[1, 3, 4, 5]].max(axis=0)),
        ({"Pooling": {"pooling_mode": "lasttoken"}}, toy.TABLE[5]),
        (
            {"sentence_bert_config": {"max_seq_length": 2}, "config": {"max_position_embeddings": 3}},
            toy.TABLE[[1, 3]].mean(axis=0),
        ),
        (
            {"tokenizer_config": {"model_max_length": 1e30}, "config": {"max_position_embeddings": 3}},
            toy.TABLE[[1, 3, 4]].mean(axis=0),
        ),
        (
            {"config_sentence_transformers": {"prompts": {"q": "query "}, "default_prompt_name": "q"}},
            toy.TABLE[1:6].mean(axis=0),
        ),
    ],
)
def test_it_follows_the_models_own_settings(configs, expected, tmp_path):
    encoder = encoder_in(tmp_path, **configs)
    for twin in encoder, pickle.loads(pickle.dumps(encoder)):
        assert_allclose(twin.vectors([f"{A} {B} {C}"])[0], unit(expected), rtol=1e-5)


def test_a_vector_depends_on_no_other_text_and_each_text_is_encoded_once(tmp_path, monkeypatch):
    encoder, batches = encoder_in(tmp_path), []
    texts = [" ".join(toy.WORDS[3 : 3 + n]) for n in (30, 0, 31, 5, 30, 32)] + ["\ud800"]
    with encoder.caching(0):
        alone, run = np.vstack([encoder.vectors([text]) for text in texts]), encoder._run
    monkeypatch.setattr(encoder, "_run", lambda tokens: batches.append(list(map(len, tokens))) or run(tokens))
    with encoder.caching(10**6):
        assert_allclose([encoder.vectors(texts), encoder.vectors(texts)], [alone, alone], rtol=1e-6)
    assert batches[-1] == [31, 32, 33]
    assert sum(map(len, batches)) == 6
    assert encoder.vectors([]).shape == (0, 12)


@pytest.mark.parametrize(
    ("model", "configs", "message"),
    [
        (toy.with_external_data(), {}, "weights in external files"),
        (toy.with_custom_operator_in_a_branch(), {}, "custom operator 'ai.onnx.contrib.PyOp'"),
        (None, {"modules": [{"type": "sentence_transformers.models.Dense"}]}, "'Dense' module"),
        (None, {"Pooling": {"pooling_mode": "weightedmean"}}, "pooling must be"),
    ],
)
def test_what_cannot_be_followed_or_trusted_is_refused(model, configs, message, tmp_path):
    with pytest.raises(ValueError, match=message):
        encoder_in(tmp_path, model, **configs)


@pytest.mark.parametrize(
    ("file", "message"),
    [("model.onnx", "cannot be used"), ("tokenizer.json", "cannot be used"), ("config.json", "not valid JSON")],
)
def test_a_damaged_file_gets_one_line(file, message, tmp_path):
    (toy.write_folder(tmp_path) / file).write_text("{damaged")
    with pytest.raises(ValueError, match=message) as caught:
        load_encoder(tmp_path, verbose=False)
    assert "\n" not in str(caught.value)


def test_a_missing_file_extra_or_network_is_named(tmp_path, monkeypatch):
    with pytest.raises(ValueError, match=r"needs the files tokenizer\.json and"):
        load_encoder(tmp_path, verbose=False)
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    for name in "no-such/encoder", "not a name":
        with pytest.raises(OSError, match="is not a folder, and cannot be fetched"):
            load_encoder(name, verbose=False)
    monkeypatch.setitem(sys.modules, "onnxruntime", None)
    with pytest.raises(ImportError, match=r"needs onnxruntime.*\[encoder\]"):
        encoder_in(tmp_path / "toy")
    assert os.environ["ORT_DISABLE_TELEMETRY"] == "1"
