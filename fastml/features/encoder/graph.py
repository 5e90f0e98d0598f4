"""Opening an ONNX graph that may come from an untrusted file."""

import os
from collections.abc import Iterator
from importlib import import_module
from typing import Any, NamedTuple

_STANDARD_DOMAINS = "", "ai.onnx"
_FATAL = 4  # ONNX Runtime logs each error that it raises, too.


class Graph(NamedTuple):
    session: Any
    depends_on_batch: bool  # Dynamic quantisation takes its scale from all texts of a batch.


def import_extra(module: str) -> Any:
    os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")  # Otherwise ONNX Runtime reports its use over the network.
    try:
        return import_module(module)
    except ImportError as error:
        raise ImportError(
            f"An encoder needs {module}. Install fastml with its extra: pip install '.[encoder]'."
        ) from error


def open_graph(content: bytes) -> Graph:
    """A session on one thread. A graph that could read another file or run other code is refused."""
    onnx, runtime = import_extra("onnx"), import_extra("onnxruntime")
    operators = set()
    for message in _messages(onnx.load_model_from_string(content)):
        if isinstance(message, onnx.TensorProto) and (message.external_data or message.data_location):
            raise ValueError("it keeps weights in external files")
        if isinstance(message, onnx.NodeProto):
            if message.domain not in _STANDARD_DOMAINS:
                raise ValueError(f"it uses the custom operator {f'{message.domain}.{message.op_type}'!r:.100}")
            operators.add(message.op_type)
    options = runtime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, _FATAL
    options.add_session_config_entry("session.load_model_format", "ONNX")  # The format that was checked.
    session = runtime.InferenceSession(content, options, providers=["CPUExecutionProvider"])
    return Graph(session, "DynamicQuantizeLinear" in operators)


def _messages(message: Any) -> Iterator[Any]:
    """A protobuf message and all within it, such as subgraphs and functions."""
    yield message
    for field in message.DESCRIPTOR.fields:
        if field.message_type and (field.is_repeated or message.HasField(field.name)):
            value = getattr(message, field.name)
            for item in value if field.is_repeated else [value]:
                yield from _messages(item)
