"""Running an encoder: int8 on ONNX Runtime where that applies, and PyTorch for GPUs and other architectures."""

import ctypes
import functools
import hashlib
import html
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

import numpy as np
from pydantic import PrivateAttr

from tollspark.core.errors import InputError
from tollspark.core.settings import EncoderSettings, Settings
from tollspark.core.subjects import SEPARATOR
from tollspark.encoder.checkpoint import Checkpoint, deserialise, find_checkpoint, read_config, require_extra

_NOISE, _HANDLE = re.compile(r"^RT @\w+:?|https?://\S+|\{link\}"), re.compile(r"(?<!\w)@\w+")
_MAX_CHARACTERS = 40_000

READING_VERSION = 1
_BERT_LIKE = ("bert", "roberta", "xlm-roberta", "camembert")
_CPU_BATCH_TOKENS, _GPU_BATCH_TOKENS = 768, 32_768

Forward = Callable[[np.ndarray], np.ndarray]
"""From ids (texts, length) to the mean token states of some layers, side by side."""


def cleaned(text: str) -> str:
    """Drop links and the names in handles, which say nothing of sentiment and are a fifth of a tweet's tokens."""
    if len(text) > _MAX_CHARACTERS:
        text = f"{text[: _MAX_CHARACTERS // 2]} {text[-_MAX_CHARACTERS // 2 :]}"
    return " ".join(_HANDLE.sub("@", _NOISE.sub("", html.unescape(text))).split())


def with_subjects(texts: Sequence[str], subjects: Sequence[str] | None) -> list[str]:
    """Each text with its subject's name between stars: in place of every mention, or else at the end."""
    if subjects is None:
        return list(texts)
    return [_marked(text, subject) if subject else text for text, subject in zip(texts, subjects, strict=True)]


def _marked(text: str, subject: str) -> str:
    mark = f" * {subject.split(SEPARATOR)[0]} * "
    marked, count = _mentions(subject).subn(lambda _: mark, _NOISE.sub("", text))
    return marked if count else marked + mark


@functools.lru_cache(1024)
def _mentions(subject: str) -> re.Pattern[str]:
    aliases = sorted(filter(None, subject.split(SEPARATOR)), key=len, reverse=True) or [subject]
    return re.compile(rf"[@#]?(?<!\w)(?:{'|'.join(map(re.escape, aliases))})(?!\w)", re.IGNORECASE)


def reading_keys(texts: Sequence[str]) -> np.ndarray:
    """Hash what a transformer reads of each text, as int64 of shape (texts,)."""
    digests = (hashlib.blake2b(cleaned(text).encode(errors="replace"), digest_size=8).digest() for text in texts)
    return np.frombuffer(b"".join(digests), "<i8")


class BatchTokenizer:
    """The tokenizer in a model's folder, limited to `max_tokens` a text."""

    def __init__(self, folder: Path, max_tokens: int) -> None:
        from tokenizers import Tokenizer

        self.max_tokens = max_tokens
        try:
            if (folder / "tokenizer.json").exists():
                self.tokenizer = Tokenizer.from_file(str(folder / "tokenizer.json"))
            else:
                from transformers import AutoTokenizer

                self.tokenizer = AutoTokenizer.from_pretrained(folder).backend_tokenizer
        except Exception as error:
            raise InputError(f"Cannot load the tokenizer in {folder} ({error}). Save it beside the model.") from None
        # Without its files, transformers makes a tokenizer of the special tokens alone, to which all text is unknown.
        if self.tokenizer.get_vocab_size() <= len(self.tokenizer.get_added_tokens_decoder()) + 1:
            raise InputError(f"The tokenizer in {folder} has no vocabulary. Save the model's tokenizer beside it.")
        self.tokenizer.no_padding()
        self.tokenizer.no_truncation()

    def ids(self, text: str) -> list[int]:
        """Clean and tokenize a text. One that is too long keeps its beginning and its end."""
        ids, tail = self.tokenizer.encode(cleaned(text)).ids or [0], self.max_tokens // 3
        return ids if len(ids) <= self.max_tokens else ids[: self.max_tokens - tail] + ids[-tail:]

    def has_whole(self, word: str) -> bool:
        """Whether the vocabulary holds this word as one token."""
        ids = self.tokenizer.encode(f" {word}", add_special_tokens=False).ids
        return len(ids) == 1 and self.tokenizer.decode(ids).strip() == word

    def batches(self, texts: Sequence[str], batch_tokens: int) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """Yield places in `texts`, and their ids (texts, length). A batch holds one length, so nothing is padded."""
        ids = [self.ids(text) for text in texts]
        lengths = np.array([len(one) for one in ids])
        for length in np.unique(lengths):
            places, size = np.flatnonzero(lengths == length), max(1, batch_tokens // length)
            for start in range(0, len(places), size):
                batch = places[start : start + size]
                yield batch, np.array([ids[place] for place in batch], np.int64)


@dataclass(frozen=True)
class _Files:
    """Where a spec finds its tuned weights. That is no part of what it is, and so is neither stored nor compared."""

    read: Callable[[str], bytes] | None = field(default=None, compare=False)


class EncoderSpec(Settings):
    """All that a vector depends on, apart from the text."""

    checkpoint: Checkpoint
    layers: tuple[int, ...]
    max_tokens: int
    precision: Literal["fast", "full"]
    tuned: str | None = None
    """The id of the tuned weights that replace some of the checkpoint's. None: it is frozen."""
    _files: _Files = PrivateAttr(_Files())

    @classmethod
    def of(cls, settings: EncoderSettings) -> "EncoderSpec":
        """Find the configured model, and choose the layers to read: the last that runs, and one two thirds up."""
        checkpoint = find_checkpoint(settings.model or "")
        config = read_config(checkpoint.folder())
        n_layers = config.get("num_hidden_layers", config.get("n_layers"))
        if not n_layers or config.get("is_encoder_decoder"):
            raise InputError(f"{settings.model} is not a text encoder. Name one such as intfloat/e5-small-v2.")
        last = max(1, round(settings.depth * n_layers))
        return cls(
            checkpoint=checkpoint,
            layers=tuple(sorted({max(1, round(2 * last / 3)), last})),
            max_tokens=token_limit(config, settings.max_tokens),
            precision=settings.precision,
        )

    @property
    def identity(self) -> str:
        """The key under which this encoder's vectors are cached, wherever its files lie."""
        weights = f"{self.checkpoint.digest}+{self.tuned}" if self.tuned else self.checkpoint.digest
        return f"{READING_VERSION} {weights} {self.layers} {self.max_tokens} {self.precision}"

    @property
    def is_tunable(self) -> bool:
        """Whether it is of the BERT family, whose layers tuning and the int8 graph know."""
        folder = self.checkpoint.folder()
        return _has_int8_graph(folder, read_config(folder))

    def with_files(self, read: Callable[[str], bytes]) -> "EncoderSpec":
        """The same spec, which calls `read` with the id of its tuned weights when it first needs their bytes."""
        spec = self.model_copy()
        spec._files = _Files(read)
        return spec

    def tuned_weights(self) -> dict[str, np.ndarray]:
        """The tensors that tuning changed, by name, and the `head` that it learned. A frozen encoder has none."""
        if self.tuned is None:
            return {}
        if self._files.read is None:
            raise RuntimeError(f"The encoder was not told where to find {self.tuned}.")
        return deserialise(self._files.read(self.tuned), self.tuned)

    def read(self, texts: Sequence[str]) -> np.ndarray:
        """Embed at least one text, as (texts, layers * width), in 16 bits as the cache holds them."""
        tokenizer, forward, size = _load(self)
        places, vectors = zip(*((at, forward(ids)) for at, ids in tokenizer.batches(texts, size)), strict=True)
        return np.concatenate(vectors).astype(np.float16)[np.argsort(np.concatenate(places))]


def token_limit(config: dict[str, Any], wanted: int) -> int:
    """Cap the wanted number of tokens a text at what the model's position embeddings allow."""
    return min(wanted, config.get("max_position_embeddings", wanted + 2) - 2)


def batch_tokens(device: str) -> int:
    """Give the number of tokens to put in one batch on a PyTorch device, such as `cpu` or `cuda:0`."""
    return _CPU_BATCH_TOKENS if device == "cpu" else _GPU_BATCH_TOKENS


@functools.lru_cache(2)
def _load(spec: EncoderSpec) -> tuple[BatchTokenizer, Forward, int]:
    """Once per process; Spark reuses its Python workers."""
    require_extra()
    folder = spec.checkpoint.folder()
    config, device, tokenizer = read_config(folder), best_device(), BatchTokenizer(folder, spec.max_tokens)
    if device == "cpu" and spec.precision == "fast" and _has_int8_graph(folder, config):
        return tokenizer, _int8_forward(folder, config, spec), batch_tokens(device)
    return tokenizer, _torch_forward(folder, spec, device), batch_tokens(device)


def best_device() -> str:
    """Name the GPU that Spark gave this task, or else the first one, or else the CPU."""
    try:
        ctypes.CDLL("libcuda.so.1")  # Asking PyTorch would cost every CPU worker seconds.
    except OSError:
        return "cpu"
    import torch
    from pyspark import TaskContext

    if not torch.cuda.is_available():
        return "cpu"
    task = TaskContext.get()
    granted = task.resources().get("gpu") if task else None
    return f"cuda:{int(granted.addresses[0]) % torch.cuda.device_count() if granted else 0}"


def _has_int8_graph(folder: Path, config: dict[str, Any]) -> bool:
    return (
        config.get("model_type") in _BERT_LIKE
        and config.get("hidden_act") == "gelu"
        and config.get("position_embedding_type", "absolute") == "absolute"
        and config.get("dtype", config.get("torch_dtype")) != "bfloat16"
        and not config.get("is_decoder")
        and (folder / "model.safetensors").exists()
    )


def _int8_forward(folder: Path, config: dict[str, Any], spec: EncoderSpec) -> Forward:
    import onnxruntime
    from safetensors import SafetensorError, safe_open

    from tollspark.encoder.graph import build_graph

    advice = "Download or save the model again."
    try:
        stored = safe_open(folder / "model.safetensors", "np")
    except SafetensorError as error:
        raise InputError(f"{folder}/model.safetensors is damaged ({error}). {advice}") from None
    names = {_plain_name(name): name for name in stored.keys()}  # noqa: SIM118 (not a dict)
    tuned = spec.tuned_weights()

    def weights(name: str) -> np.ndarray:
        if name in tuned:
            return tuned[name].astype(np.float32)
        if name not in names:
            raise InputError(f"{folder}/model.safetensors lacks {name}, which config.json calls for. {advice}")
        return stored.get_tensor(names[name]).astype(np.float32, copy=False)

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    # The graph is already fused where that pays.
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    graph = build_graph(weights, config, list(spec.layers))
    session = onnxruntime.InferenceSession(graph, options, providers=["CPUExecutionProvider"])
    words, positions, types = (
        weights(f"embeddings.{kind}_embeddings.weight") for kind in ("word", "position", "token_type")
    )
    positions = positions[0 if config["model_type"] == "bert" else config["pad_token_id"] + 1 :] + types[0]
    return lambda ids: session.run(None, {"embedded": words[ids] + positions[: ids.shape[1]]})[0].mean(axis=1)


def _plain_name(name: str) -> str:
    return name.removeprefix("bert.").removeprefix("roberta.").replace(".gamma", ".weight").replace(".beta", ".bias")


def load_with_torch(kind: str, folder: Path, device: str, half_precision: bool) -> Any:
    """Load a model for inference with the Auto class named `kind`. With `half_precision`, a GPU holds it in 16 bits."""
    import torch
    import transformers
    from safetensors import SafetensorError

    torch.set_num_threads(1)
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    try:
        model, found = getattr(transformers, kind).from_pretrained(
            folder, use_safetensors=True, trust_remote_code=False, output_loading_info=True
        )
    except (OSError, ValueError, RuntimeError, SafetensorError) as error:
        raise InputError(f"transformers cannot load {folder}: {str(error).splitlines()[0]} Name another.") from None
    # The library fills a missing tensor at random. An encoder's pooler is never used.
    if missing := sorted(name for name in found["missing_keys"] if kind != "AutoModel" or "pooler." not in name):
        raise InputError(f"{folder} lacks the weights {missing[0]}. Download the model again, or name another.")
    return model.to(device, torch.float16 if half_precision and device != "cpu" else torch.float32).eval()


def _torch_forward(folder: Path, spec: EncoderSpec, device: str) -> Forward:
    import torch

    model = load_with_torch("AutoModel", folder, device, spec.precision == "fast")
    if model.config.model_type in _BERT_LIKE:
        model.encoder.layer = model.encoder.layer[: max(spec.layers)]
    model.load_state_dict({name: torch.tensor(own) for name, own in spec.tuned_weights().items()}, strict=False)

    def forward(ids: np.ndarray) -> np.ndarray:
        with torch.inference_mode():
            states = model(input_ids=torch.from_numpy(ids).to(device), output_hidden_states=True).hidden_states
            return torch.cat([states[layer].float().mean(dim=1) for layer in spec.layers], dim=1).cpu().numpy()

    return forward
