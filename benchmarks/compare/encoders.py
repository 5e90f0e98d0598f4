"""Text models with a pretrained encoder, and those that are distilled from them."""

from functools import partial

import numpy as np

import fastml
from benchmarks.compare.data import Data
from benchmarks.compare.measure import THREADS, timed_once
from benchmarks.compare.report import Table, at_least, at_most, duration
from fastml.evaluation.metrics import calibration_error
from fastml.features.encoder.graph import import_extra
from fastml.features.encoder.loading import load_encoder
from fastml.features.encoder.sentence_encoder import EncoderFiles

_ENCODER, _BARE_BATCH = "Xenova/all-MiniLM-L6-v2", 32
# A set, its training file, and the floors on accuracy with the encoder and after distillation.
_CASES = [
    ("banking77", "train_10", 0.848, 0.830),
    ("clinc150", "train_10", 0.892, 0.875),
    ("banking77", "train", 0.940, None),
    ("clinc150", "train", 0.958, None),
    ("sst2", "train", 0.843, None),
    ("trec6", "train", 0.945, None),
]


def accuracy_and_time(data: Data) -> Table:
    table = Table(
        "A pretrained encoder",
        f'`encoder="{_ENCODER}"` from a local copy. A distilled model\'s unlabelled texts are those of the whole '
        "training file. The bare time is ONNX Runtime's for loading the graph and running the same texts, tokenised "
        f"beforehand and sorted into batches of {_BARE_BATCH}, on the same threads.",
        ["Data", "Rows", "Model", "Accuracy", "Calibration error", "`fit`", "Over the bare time", "One text"],
    )
    files = load_encoder(_ENCODER, verbose=False).files
    for name, part, floor, distilled_floor in _CASES:
        train, test = data.splits(name, part)
        fastml.TextClassifier(encoder=_ENCODER).fit([text[:9] for text in train.texts], train.labels)  # To compile.
        levels = [("encoder", None, floor)]
        if distilled_floor:
            levels.append(("distilled", data.splits(name)[0].texts, distilled_floor))
        for title, pool, least in levels:
            seconds, model = timed_once(partial(fastml.TextClassifier(encoder=_ENCODER).fit, distill=pool), *train)
            probabilities = model.predict_proba(test.texts)
            is_right = model.classes_[probabilities.argmax(axis=1)] == test.labels
            error = at_most(calibration_error(is_right, probabilities.max(axis=1)), 0.06, "{:.3f}")
            unseen = (f"{text} ok" for text in test.texts[:200])  # Not in the cache of vectors.
            latency = 1e6 * np.median([timed_once(model.predict, [text]).seconds for text in unseen])
            ratio = "" if pool else at_most(seconds / _bare_seconds(files, train.texts), 1.2, "{:.2f}")
            cells = duration(seconds), ratio, at_most(latency, 100, "{:.0f} µs") if pool else f"{latency:,.0f} µs"
            table.add(name, f"{len(train.texts):,}", title, at_least(is_right.mean(), least, "{:.4f}"), error, *cells)
    return table


def _bare_seconds(files: EncoderFiles, texts: list[str]) -> float:
    runtime, tokenizer = (
        import_extra("onnxruntime"),
        import_extra("tokenizers").Tokenizer.from_str(files.tokenizer.decode()),
    )
    tokenizer.padding = None
    tokens, batches = sorted((encoding.ids for encoding in map(tokenizer.compile().encode, texts)), key=len), []
    for first in range(0, len(tokens), _BARE_BATCH):
        batch = tokens[first : first + _BARE_BATCH]
        ids = np.array([own + [0] * (len(batch[-1]) - len(own)) for own in batch])
        batches.append({"input_ids": ids, "attention_mask": np.sign(ids), "token_type_ids": 0 * ids})

    def run() -> None:
        options = runtime.SessionOptions()
        options.intra_op_num_threads = THREADS
        session = runtime.InferenceSession(files.graph, options)
        for inputs in batches:
            session.run(None, inputs)

    return timed_once(run).seconds
