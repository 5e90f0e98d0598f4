"""Reading an encoder from a folder or from the Hugging Face Hub, with the settings that sentence-transformers uses."""

import json
import os
from pathlib import Path
from typing import Any

from fastml.core.parameters import NONE, Rule
from fastml.features.encoder.graph import import_extra
from fastml.features.encoder.sentence_encoder import MAX_TOKENS, EncoderFiles, SentenceEncoder
from fastml.runtime.files import StrPath

ENCODER = NONE | Rule("the name of a model or a folder", lambda x: isinstance(x, str | os.PathLike) and x != "")
_GRAPHS = "onnx/model.onnx", "model.onnx"  # The float32 file, by the conventions of the Hub and of Optimum.
_DEFAULT_MAX_TOKENS = 512
_POOLING_OF_FLAG = {"cls_token": "cls", "mean_tokens": "mean", "max_tokens": "max", "mean_sqrt_len_tokens": "mean"}


def load_encoder(source: StrPath, *, verbose: bool) -> SentenceEncoder:
    """This is the only function in fastml that uses the network, and only if `source` is not a folder."""
    is_local = Path(source).is_dir()
    name, folder = (
        (Path(source).resolve().name, Path(source)) if is_local else (str(source), _download(source, verbose))
    )
    graph = next((folder / path for path in _GRAPHS if (folder / path).is_file()), None)
    if graph is None or not (folder / "tokenizer.json").is_file():
        raise ValueError(
            f"The encoder {str(source)!r} needs the files tokenizer.json and {' or '.join(_GRAPHS)}. "
            "Name an ONNX export, such as Xenova/all-MiniLM-L6-v2."
        )
    settings, prompts = (
        _config(folder, "sentence_bert_config.json"),
        _config(folder, "config_sentence_transformers.json"),
    )
    files = EncoderFiles(
        name,
        graph.read_bytes(),
        (folder / "tokenizer.json").read_bytes(),
        _pooling(_config(folder, "1_Pooling/config.json")),
        min(settings.get("max_seq_length") or _max_tokens(folder), MAX_TOKENS),
        prompts.get("prompts", {}).get(prompts.get("default_prompt_name")) or "",
        bool(settings.get("do_lower_case")),
    )
    encoder = SentenceEncoder(files)
    modules = {module["type"].rpartition(".")[2] for module in _config(folder, "modules.json")}
    if not encoder.pools_itself and (missing := modules - {"Transformer", "Pooling", "Normalize"}):
        raise ValueError(f"The encoder {name!r} has a {min(missing)!r} module, which its ONNX file leaves out.")
    return encoder


def _download(name: StrPath, verbose: bool) -> Path:
    hub, bar = import_extra("huggingface_hub"), import_extra("tqdm").tqdm

    class Bar(bar):  # type: ignore[misc, valid-type]
        """The Hub's own would show even where standard error is no terminal."""

        def __init__(self, *arguments: Any, **options: Any) -> None:
            options.pop("name", None)
            super().__init__(*arguments, **options | {"disable": None if verbose else True, "leave": False})

    try:
        return Path(hub.snapshot_download(str(name), allow_patterns=[*_GRAPHS, "*.json"], tqdm_class=Bar))
    except (OSError, ValueError) as error:
        raise OSError(
            f"The encoder {str(name)!r} is not a folder, and cannot be fetched from the Hugging Face Hub. "
            "Check the path or the name, and the network."
        ) from error


def _config(folder: Path, name: str) -> Any:
    try:
        return json.loads((folder / name).read_bytes()) if (folder / name).is_file() else {}
    except ValueError as error:
        raise ValueError(f"{folder / name} is not valid JSON ({error}).") from None


def _pooling(config: dict[str, Any]) -> str:
    """Vectors are normalised, so a sum over the root of the length is the mean."""
    flags = [
        key.removeprefix("pooling_mode_")
        for key, is_set in config.items()
        if key.startswith("pooling_mode_") and is_set
    ]
    modes = config.get("pooling_mode") or flags or "mean"
    return "+".join(_POOLING_OF_FLAG.get(mode, mode) for mode in ([modes] if isinstance(modes, str) else modes))


def _max_tokens(folder: Path) -> int:
    limits = (
        _config(folder, "tokenizer_config.json").get("model_max_length"),
        _config(folder, "config.json").get("max_position_embeddings"),
    )
    return int(min(filter(None, limits), default=_DEFAULT_MAX_TOKENS))
