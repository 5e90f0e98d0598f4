"""From texts to unit vectors, through a tokenizer, an ONNX graph and pooling."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np

from fastml.core.model_file import State
from fastml.core.parameters import integer, one_of
from fastml.features.encoder.graph import import_extra, open_graph
from fastml.runtime.arrays import Array
from fastml.runtime.threads import check_cancelled

POOLED_OUTPUT = "sentence_embedding"  # A graph with this output does its own pooling.
MAX_TOKENS = 8192
# From a text's token vectors, without padding, to one vector.
POOLINGS: dict[str, Callable[[Array], Array]] = {
    "mean": lambda tokens: tokens.mean(axis=0),
    "max": lambda tokens: tokens.max(axis=0),
    "cls": lambda tokens: tokens[0],
    "lasttoken": lambda tokens: tokens[-1],
}
_BATCH_TOKENS, _MAX_PADDING = 512, 0.1  # Larger batches leave the cache, and were no faster.
_CHARACTERS_PER_TOKEN = 32  # Far above any tokenizer's mean. The rest of a text is not even tokenised.
_CACHE_BYTES = 2**25  # So that prediction encodes a text that recurs only once in some 20,000.
_ENTRY_BYTES = 250  # What a cached vector takes besides its values and its text.


class EncoderFiles(NamedTuple):
    """All that defines an encoder, and that a model file holds of it."""

    name: str
    graph: bytes
    tokenizer: bytes
    pooling: str
    max_tokens: int
    prompt: str = ""
    lowercase: bool = False


class SentenceEncoder:
    """Threads may share it. Each call runs on the caller's thread alone."""

    def __init__(self, files: EncoderFiles, cache_bytes: int = _CACHE_BYTES) -> None:
        one_of(*POOLINGS).check("The encoder's pooling", files.pooling)
        integer(2, MAX_TOKENS).check("The encoder's maximum length", files.max_tokens)
        self.files, self._cache_bytes = files, cache_bytes
        self._cache: dict[str, Array] = {}
        self._cached_bytes = 0
        tokenizers = import_extra("tokenizers")
        try:
            tokenizer = tokenizers.Tokenizer.from_str(files.tokenizer.decode())
            tokenizer.padding, tokenizer.truncation = None, tokenizers.Truncation(files.max_tokens)
            self._tokenizer, self._graph = tokenizer.compile(), open_graph(files.graph)
            self._inputs = [given.name for given in self._graph.session.get_inputs()]
            outputs = [output.name for output in self._graph.session.get_outputs()]
            self._output = POOLED_OUTPUT if POOLED_OUTPUT in outputs else outputs[0]
            [self.n_dimensions] = self._run([self._tokenize("a test")])[0].shape
        except (ImportError, MemoryError):
            raise
        except Exception as error:  # The three libraries share no base class of errors.
            reason = str(error).partition("\n")[0].rstrip(".")
            raise ValueError(f"The encoder {files.name!r:.200} cannot be used: {reason:.300}.") from error

    def __reduce__(self) -> tuple[Any, ...]:
        return SentenceEncoder, (self.files, self._cache_bytes)

    @property
    def pools_itself(self) -> bool:
        return self._output == POOLED_OUTPUT

    def vectors(self, texts: Sequence[str]) -> Array:
        """One float32 row for each text. Each distinct text is encoded once, in a batch of like lengths."""
        texts = [text[: _CHARACTERS_PER_TOKEN * self.files.max_tokens] for text in texts]
        known = {text: vector for text in texts if (vector := self._cache.get(text)) is not None}
        pending = {text: self._tokenize(text) for text in dict.fromkeys(texts) if text not in known}
        for batch in self._batches(pending):
            check_cancelled()
            for text, vector in zip(batch, self._run([pending[text] for text in batch]), strict=True):
                known[text] = vector
                if self._cached_bytes >= self._cache_bytes:
                    self._cache, self._cached_bytes = {}, 0
                self._cache[text] = vector
                self._cached_bytes += vector.nbytes + len(text) + _ENTRY_BYTES
        return np.array([known[text] for text in texts], np.float32).reshape(len(texts), self.n_dimensions)

    @contextmanager
    def caching(self, n_bytes: int) -> Iterator[None]:
        """Within the block, the cache of vectors has this size. It is emptied at the end, and whenever it is full."""
        self._cache_bytes = n_bytes
        try:
            yield
        finally:
            self._cache, self._cache_bytes, self._cached_bytes = {}, _CACHE_BYTES, 0

    def state(self) -> dict[str, Any]:
        name, graph, tokenizer, pooling, max_tokens, prompt, lowercase = self.files
        arrays = {"graph": np.frombuffer(graph, np.uint8), "tokenizer": np.frombuffer(tokenizer, np.uint8)}
        return arrays | {
            "name": name,
            "pooling": pooling,
            "max_tokens": max_tokens,
            "prompt": prompt,
            "lowercase": lowercase,
        }

    @classmethod
    def restore(cls, state: State) -> "SentenceEncoder":
        graph, tokenizer = (state.array(key, (None,), np.uint8).tobytes() for key in ("graph", "tokenizer"))
        settings = state["pooling"], state["max_tokens"], state.value("prompt", str), state.value("lowercase", bool)
        return cls(EncoderFiles(state.value("name", str), graph, tokenizer, *settings))

    def _tokenize(self, text: str) -> list[int]:
        text = (self.files.prompt + text).encode(errors="replace").decode().strip()  # Rust takes no lone surrogate.
        return self._tokenizer.encode(text.lower() if self.files.lowercase else text).ids or [0]

    def _batches(self, tokens: dict[str, list[int]]) -> Iterator[list[str]]:
        max_tokens = 0 if self._graph.depends_on_batch else _BATCH_TOKENS
        batch: list[str] = []
        for text in sorted(tokens, key=lambda text: len(tokens[text])):
            length = len(tokens[text])
            if batch and (
                (len(batch) + 1) * length > max_tokens or length > (1 + _MAX_PADDING) * len(tokens[batch[0]])
            ):
                yield batch
                batch = []
            batch.append(text)
        if batch:
            yield batch

    def _run(self, tokens: list[list[int]]) -> list[Array]:
        lengths = np.array(list(map(len, tokens)))
        mask = np.arange(lengths.max()) < lengths[:, None]
        ids = np.zeros(mask.shape, np.int64)
        ids[mask] = np.concatenate(tokens)
        positions = np.zeros_like(ids) + np.arange(mask.shape[1])
        given = {
            "input_ids": ids,
            "attention_mask": mask.astype(np.int64),
            "token_type_ids": 0 * ids,
            "position_ids": positions,
        }
        [output] = self._graph.session.run(
            [self._output], {name: given[name] for name in given if name in self._inputs}
        )
        if output.ndim == 3:
            output = [POOLINGS[self.files.pooling](text[:length]) for text, length in zip(output, lengths, strict=True)]
        vectors = np.asarray(output, np.float32)
        if not np.isfinite(norms := np.linalg.norm(vectors, axis=1, keepdims=True)).all():
            raise ValueError("The encoder gave a vector that is not finite.")
        return list(vectors / np.maximum(norms, 1e-12))
