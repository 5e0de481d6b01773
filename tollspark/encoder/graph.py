"""BERT-style encoders as an int8 graph for ONNX Runtime, built straight from their weights.

The usual dynamic quantisation scales a whole batch by its largest activation, so a post's vector would depend on
its neighbours. Here every token has its own scale and a batch holds texts of one length, with no padding.
"""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
from onnx import TensorProto, helper, numpy_helper

_FUSED = "com.microsoft"
Weights = Callable[[str], np.ndarray]


class _Graph:
    def __init__(self, weights: Weights, config: Mapping[str, Any]) -> None:
        self.weights, self.config = weights, config
        self.nodes: list[Any] = []
        self.constants: list[Any] = []

    def op(self, kind: str, *inputs: str | np.ndarray, domain: str = "", **attributes: Any) -> str:
        names = [value if isinstance(value, str) else self.constant(value) for value in inputs]
        self.nodes.append(helper.make_node(kind, names, [f"n{len(self.nodes)}"], domain=domain, **attributes))
        return self.nodes[-1].output[0]

    def constant(self, value: np.ndarray) -> str:
        self.constants.append(numpy_helper.from_array(value, f"c{len(self.constants)}"))
        return self.constants[-1].name

    def quantised(self, rows: str) -> tuple[str, str]:
        """Rows as bytes round 128, and each row's scale as a column."""
        low, high = (self.op(kind, rows, axes=[1]) for kind in ("ReduceMin", "ReduceMax"))
        largest = self.op("Max", self.op("Neg", low), high, np.array(1e-6, np.float32))
        scales = self.op("Div", largest, np.array(127, np.float32))
        flat = self.op("Reshape", scales, np.array([-1]))
        zeros = self.op("Expand", np.array(128, np.uint8), self.op("Shape", flat))
        return self.op("QuantizeLinear", rows, flat, zeros, axis=0), scales

    def product(self, rows: tuple[str, str], name: str) -> str:
        """Without the layer's bias, which the next fused step adds."""
        matrix = self.weights(f"{name}.weight")
        # Without VNNI, x86 sums neighbouring products in 16 bits, which overflow if two weights add up to over 128.
        largest = np.maximum(np.abs(matrix), np.abs(matrix + np.roll(matrix, 1, axis=1))).max(axis=1)
        scales = np.maximum(largest, 1e-12) / np.float32(127)
        whole = np.rint(matrix / scales[:, None]).astype(np.int8).T
        return self.op("MatMulIntegerToFloat", rows[0], whole, rows[1], scales, np.array(128, np.uint8), domain=_FUSED)

    def add_and_normalise(self, rows: str, skipped: str, name: str) -> str:
        total = self.op("Add", self.op("Add", rows, self.weights(f"{name}.dense.bias")), skipped)
        return self.normalise(total, name)

    def normalise(self, rows: str, name: str) -> str:
        """Spelled out, since the runtime's own layer normalisation is not vectorised."""
        centred = self.op("Sub", rows, self.op("ReduceMean", rows, axes=[1]))
        variance = self.op("ReduceMean", self.op("Mul", centred, centred), axes=[1])
        spread = self.op(
            "Sqrt", self.op("Add", variance, np.array(self.config.get("layer_norm_eps", 1e-12), np.float32))
        )
        scaled = self.op("Mul", self.op("Div", centred, spread), self.weights(f"{name}.LayerNorm.weight"))
        return self.op("Add", scaled, self.weights(f"{name}.LayerNorm.bias"))

    def layer(self, rows: str, shape: str, name: str) -> str:
        """From (tokens, width) to the same. `shape` is (texts, length, width)."""
        parts, quantised = [f"{name}.attention.self.{part}" for part in ("query", "key", "value")], self.quantised(rows)
        projected = [self.op("Reshape", self.product(quantised, part), shape) for part in parts]
        biases = np.concatenate([self.weights(f"{part}.bias") for part in parts])
        heads = self.config["num_attention_heads"]
        mixed = self.op("MultiHeadAttention", *projected, biases, domain=_FUSED, num_heads=heads)
        mixed = self.product(self.quantised(self.op("Flatten", mixed, axis=2)), f"{name}.attention.output.dense")
        rows = self.add_and_normalise(mixed, rows, f"{name}.attention.output")
        wide = self.product(self.quantised(rows), f"{name}.intermediate.dense")
        wide = self.op("BiasGelu", wide, self.weights(f"{name}.intermediate.dense.bias"), domain=_FUSED)
        narrow = self.product(self.quantised(wide), f"{name}.output.dense")
        return self.add_and_normalise(narrow, rows, f"{name}.output")


def build_graph(weights: Weights, config: Mapping[str, Any], layers: list[int]) -> bytes:
    """Serialise a graph from `embedded` (texts, length, width) to the `states` of `layers`, from 1, side by side."""
    graph, states = _Graph(weights, config), []
    shape = graph.op("Shape", "embedded")
    rows = graph.normalise(graph.op("Flatten", "embedded", axis=2), "embeddings")
    for number in range(1, max(layers) + 1):
        rows = graph.layer(rows, shape, f"encoder.layer.{number - 1}")
        if number in layers:
            states.append(graph.op("Reshape", rows, shape))
    graph.nodes.append(helper.make_node("Concat", states, ["states"], axis=2))
    ends = [[helper.make_tensor_value_info(name, TensorProto.FLOAT, [None] * 3)] for name in ("embedded", "states")]
    versions = [helper.make_opsetid("", 17), helper.make_opsetid(_FUSED, 1)]
    whole = helper.make_graph(graph.nodes, "encoder", ends[0], ends[1], graph.constants)
    return helper.make_model(whole, opset_imports=versions, ir_version=8).SerializeToString()
