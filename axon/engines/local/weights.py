"""Downloads the embedded models, and converts them to GGUF. A file in the cache is always whole."""

import json
import logging
import os
import shutil
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from axon.core.errors import ProviderError, clip


def hub_file(name: str) -> Path:
    """The cached copy of OWNER/REPOSITORY/FILE on Hugging Face."""
    owner, repository, file = name.split("/", 2)
    path = _cache() / name
    if not path.exists():
        with _locked_tempdir(path) as scratch:
            if not path.exists():
                _download(f"{owner}/{repository}", file, scratch).replace(path)
    return path


def converted(repository: str) -> Path:
    """The cached GGUF conversion of a SmolLM2 repository."""
    path = _cache() / f"{repository}-Q8_0.gguf"
    if not path.exists():
        with _locked_tempdir(path) as scratch:
            if not path.exists():
                config = _download(repository, "config.json", scratch)
                tokenizer = _download(repository, "tokenizer.json", scratch)
                weights = _download(repository, "model.safetensors", scratch)
                _convert(config, tokenizer, weights, scratch / "model.gguf").replace(path)
    return path


def _cache() -> Path:
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "axon" / "models"


@contextmanager
def _locked_tempdir(path: Path) -> Iterator[Path]:
    """A folder beside `path` for one process at a time. It stays after a failure, so downloads are kept."""
    from filelock import FileLock

    scratch = path.with_suffix(".partial")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with FileLock(path.with_suffix(".lock")):
            scratch.mkdir(exist_ok=True)
            yield scratch
            shutil.rmtree(scratch)
    except OSError as error:
        raise ProviderError(f"cannot write {path}: {error}. Free some space, or set XDG_CACHE_HOME.") from None


def _download(repository: str, file: str, folder: Path) -> Path:
    from huggingface_hub import hf_hub_download
    from huggingface_hub.utils.tqdm import disable_progress_bars

    logging.getLogger("huggingface_hub").setLevel(logging.ERROR)
    if not sys.stderr.isatty():
        disable_progress_bars()
    try:
        return Path(hf_hub_download(repository, file, local_dir=folder))
    except Exception as error:
        reason = clip(" ".join(str(error).split()), 300)
        raise ProviderError(f"cannot download {file} of {repository} from Hugging Face: {reason}") from None


def _convert(config_file: Path, tokenizer_file: Path, weights_file: Path, target: Path) -> Path:
    """Writes SmolLM2, which is a Llama with bfloat16 weights and tied embeddings, as GGUF with 8-bit matrices."""
    import gguf
    import numpy as np
    from tqdm import tqdm

    config = json.loads(config_file.read_bytes())
    heads = {"q_proj": config["num_attention_heads"], "k_proj": config["num_key_value_heads"]}
    writer = gguf.GGUFWriter(target, "llama")
    _write_metadata(writer, config, json.loads(tokenizer_file.read_bytes()))
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config["num_hidden_layers"])
    raw = np.memmap(weights_file, mode="r")
    # A safetensors file holds the length of its JSON header, the header, and then the tensors.
    start = 8 + int.from_bytes(raw[:8].tobytes(), "little")
    tensors = json.loads(raw[8:start].tobytes())
    tensors.pop("__metadata__", None)
    for name, tensor in tqdm(tensors.items(), "Converting", unit="tensor", disable=None, leave=False):
        first, last = tensor["data_offsets"]
        # A bfloat16 is the upper half of a float32.
        halves = raw[start + first : start + last].view(np.uint16)
        values: Any = (halves.astype(np.uint32) << 16).view(np.float32).reshape(tensor["shape"])
        if count := heads.get(name.split(".")[-2]):  # llama.cpp rotates neighbouring rows, not the two halves.
            values = values.reshape(count, 2, -1, values.shape[1]).swapaxes(1, 2).reshape(values.shape)
        kind = gguf.GGMLQuantizationType.Q8_0 if values.ndim == 2 else gguf.GGMLQuantizationType.F32
        renamed = names.get_name(name, try_suffixes=(".weight",)) or name
        writer.add_tensor(renamed, gguf.quants.quantize(values, kind), raw_dtype=kind)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    with target.open("rb") as file:
        os.fsync(file.fileno())
    return target


def _write_metadata(writer: Any, config: dict[str, Any], tokenizer: dict[str, Any]) -> None:
    import gguf

    writer.add_block_count(config["num_hidden_layers"])
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_embedding_length(config["hidden_size"])
    writer.add_feed_forward_length(config["intermediate_size"])
    writer.add_head_count(config["num_attention_heads"])
    writer.add_head_count_kv(config["num_key_value_heads"])
    writer.add_layer_norm_rms_eps(config["rms_norm_eps"])
    writer.add_rope_freq_base(config["rope_theta"])
    vocabulary = tokenizer["model"]["vocab"]
    tokens = sorted(vocabulary, key=vocabulary.get)
    special = {token["content"] for token in tokenizer["added_tokens"] if token["special"]}
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("smollm")
    writer.add_token_list(tokens)
    writer.add_token_types([gguf.TokenType.CONTROL if token in special else gguf.TokenType.NORMAL for token in tokens])
    merges = tokenizer["model"]["merges"]
    writer.add_token_merges([merge if isinstance(merge, str) else " ".join(merge) for merge in merges])
    writer.add_bos_token_id(config["bos_token_id"])
    writer.add_eos_token_id(config["eos_token_id"])
    writer.add_add_bos_token(False)
