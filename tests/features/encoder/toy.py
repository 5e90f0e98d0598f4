"""A tiny encoder in a folder. It has one vector for each word, and knows that synonyms are alike."""

import json

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

from tests.training.repeats import names

_RNG = np.random.default_rng(0)
TOPICS = {topic: names(_RNG, 40) for topic in ("food", "sport", "law")}  # Their characters tell nothing.
WORDS = ["[UNK]", "[CLS]", "query", *(word for words in TOPICS.values() for word in words)]
TABLE = (3 + 0.3 * _RNG.normal(size=(len(WORDS), 12))).astype(np.float32)
TABLE[3:, :3] += 2 * np.repeat(np.eye(3), 40, axis=0)


def texts_and_labels(n_rows, seed=0):
    rng = np.random.default_rng(seed)
    labels = np.resize(list(TOPICS), n_rows)
    return [" ".join(rng.choice(TOPICS[label], 2)) for label in labels], labels


def graph():
    inputs = [
        helper.make_tensor_value_info(name, TensorProto.INT64, ["n", "t"]) for name in ("input_ids", "attention_mask")
    ]
    output = helper.make_tensor_value_info("last_hidden_state", TensorProto.FLOAT, ["n", "t", 12])
    node = helper.make_node("Gather", ["table", "input_ids"], [output.name])
    body = helper.make_graph([node], "toy", inputs, [output], [numpy_helper.from_array(TABLE, "table")])
    return helper.make_model(body, opset_imports=[helper.make_opsetid("", 17)], ir_version=8)


def write_folder(folder, model=None, **configs):
    """A key such as `config` or `Pooling` names a JSON file."""
    first = {"SpecialToken": {"id": "[CLS]", "type_id": 0}}, {"Sequence": {"id": "A", "type_id": 0}}
    configs["tokenizer"] = {
        "version": "1.0",
        "added_tokens": [],
        "pre_tokenizer": {"type": "Whitespace"},
        "post_processor": {
            "type": "TemplateProcessing",
            "single": first,
            "pair": [*first, {"Sequence": {"id": "B", "type_id": 1}}],
            "special_tokens": {"[CLS]": {"id": "[CLS]", "ids": [1], "tokens": ["[CLS]"]}},
        },
        "model": {"type": "WordLevel", "vocab": {word: at for at, word in enumerate(WORDS)}, "unk_token": "[UNK]"},
    }
    (folder / "1_Pooling").mkdir(parents=True)
    for name, content in configs.items():
        (folder / ("1_Pooling/config.json" if name == "Pooling" else f"{name}.json")).write_text(json.dumps(content))
    (folder / "model.onnx").write_bytes((model or graph()).SerializeToString())
    return folder


def with_external_data():
    model = graph()
    onnx.external_data_helper.set_external_data(model.graph.initializer[0], "weights.bin")
    model.graph.initializer[0].ClearField("raw_data")
    return model


def with_custom_operator_in_a_branch():
    model = graph()
    branch = helper.make_graph([helper.make_node("PyOp", [], ["out"], domain="ai.onnx.contrib")], "branch", [], [])
    model.graph.node.append(helper.make_node("If", ["flag"], ["unused"], then_branch=branch, else_branch=branch))
    return model
