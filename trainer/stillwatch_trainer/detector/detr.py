"""DETR (Carion et al., 2020) as an ONNX graph, built from its weights without PyTorch.

The backbone and the transformer are separate graphs until `assemble_detector`, since they are quantised differently.
"""

import hashlib

import numpy as np
import onnx
from onnx import TensorProto

from stillwatch.vision.detection.requests import OperatingPoint
from stillwatch_trainer.detector import contract
from stillwatch_trainer.detector.checkpoint import Checkpoint
from stillwatch_trainer.detector.graph import Graph, Tensor

OPERATING_POINT = OperatingPoint(side_px=320, min_side_px=256, max_zoom=8, threshold=0.9, bias_px=4, budget_px_s=80_000)
"""Crop size, zoom, threshold and box correction for DETR.

DETR is accurate on enlarged crops, and nearly all its true positives have high confidence. It was trained on inputs
four times as large, and on these crops its boxes of synthetic figures are offset by about 1/8 feature cell in x and y.
"""
RESNET_PREFIX = "model.backbone.conv_encoder.model"
BATCH_NORM_EPSILON = 1e-5
POSITION_TEMPERATURE = 10000.0
DECODER_LAYER_COUNTS_BY_SHA256 = {"466d829de0de3cefce2d8715d1580a50b6cf6c6cbb80daf8edfa92d1d6b639ce": 4}
"""Number of decoder layers to run for checkpoints that allow an early exit, by the SHA-256 of the classifier weights.

facebook/detr-resnet-50 had its heads trained on every layer, and detects people as well after four as after six. Three
layers give more duplicates. A fine-tuned checkpoint may have been trained on its last layer alone, so it runs them all.
"""


def get_decoder_layer_count(checkpoint: Checkpoint) -> int:
    """Return the number of decoder layers to run for `checkpoint`."""
    digest = hashlib.sha256(checkpoint.weights["class_labels_classifier.weight"].tobytes()).hexdigest()
    return DECODER_LAYER_COUNTS_BY_SHA256.get(digest, checkpoint.config.decoder_layers)


def assemble_detector(
    checkpoint: Checkpoint, backbone: onnx.ModelProto, transformer: onnx.ModelProto
) -> onnx.ModelProto:
    """Return the complete detector graph, which accepts an image of any size.

    The heads are added after quantisation: they are small, and their rounding error would directly displace the boxes.
    """
    builder = _LayerBuilder(checkpoint)
    graph = builder.graph
    planes, _ = contract.add_image_input(graph)
    features = graph.embed_model(backbone, {"pixels": contract.add_imagenet_normalisation(graph, planes)})
    state = graph.embed_model(transformer, features)["state"]
    boxes = state
    for index, activation in enumerate(["Relu", "Relu", "Sigmoid"]):
        boxes = graph.add_op(activation, builder.add_linear(f"bbox_predictor.layers.{index}", boxes))
    logits = builder.add_linear("class_labels_classifier", state)
    class_count = len(checkpoint.weights["class_labels_classifier.bias"])
    membership = contract.build_membership_matrix(checkpoint.config.id2label, class_count)
    confidences = contract.add_softmax_confidences(graph, logits, membership)
    return contract.build_detector_graph(graph, boxes, confidences, extent=None)


def build_backbone(checkpoint: Checkpoint) -> onnx.ModelProto:
    """Return the ResNet and its output projection, which map `pixels` to `features` at stride 32."""
    graph = Graph()
    weights = checkpoint.weights
    add_op = graph.add_op

    def add_convolution(planes: Tensor, conv_name: str, norm_name: str, stride: int = 1) -> Tensor:
        """Add the convolution `conv_name`, with the batch normalisation `norm_name` folded in."""
        kernel = weights[f"{conv_name}.weight"]
        variance = weights[f"{norm_name}.running_var"].astype(float)
        gain = weights[f"{norm_name}.weight"] / np.sqrt(variance + BATCH_NORM_EPSILON)
        bias = weights[f"{norm_name}.bias"] - gain * weights[f"{norm_name}.running_mean"]
        pads = [kernel.shape[-1] // 2] * 4
        return add_op("Conv", planes, kernel * gain[:, None, None, None], bias, strides=[stride] * 2, pads=pads)

    def add_bottleneck(planes: Tensor, name: str, stride: int) -> Tensor:
        branch = add_op("Relu", add_convolution(planes, f"{name}.conv1", f"{name}.bn1"))
        branch = add_op("Relu", add_convolution(branch, f"{name}.conv2", f"{name}.bn2", stride))
        branch = add_convolution(branch, f"{name}.conv3", f"{name}.bn3")
        if f"{name}.downsample.0.weight" in weights:
            planes = add_convolution(planes, f"{name}.downsample.0", f"{name}.downsample.1", stride)
        return add_op("Relu", add_op("Add", planes, branch))

    planes = graph.add_input("pixels", TensorProto.FLOAT, [1, 3, "height", "width"])
    planes = add_op("Relu", add_convolution(planes, f"{RESNET_PREFIX}.conv1", f"{RESNET_PREFIX}.bn1", stride=2))
    planes = add_op("MaxPool", planes, kernel_shape=[3, 3], strides=[2, 2], pads=[1] * 4)
    for stage in range(1, 5):
        planes = add_bottleneck(planes, f"{RESNET_PREFIX}.layer{stage}.0", stride=1 if stage == 1 else 2)
        block_index = 1
        while f"{RESNET_PREFIX}.layer{stage}.{block_index}.conv1.weight" in weights:
            planes = add_bottleneck(planes, f"{RESNET_PREFIX}.layer{stage}.{block_index}", stride=1)
            block_index += 1
    planes = add_op("Conv", planes, weights["model.input_projection.weight"], weights["model.input_projection.bias"])
    return graph.build_model("features", planes, [1, checkpoint.config.d_model, "rows", "columns"])


def build_transformer(checkpoint: Checkpoint) -> onnx.ModelProto:
    """Return the encoder and the decoder, which map `features` to the `state` of each object query."""
    config = checkpoint.config
    builder = _LayerBuilder(checkpoint)
    graph = builder.graph
    add_op = graph.add_op
    features = graph.add_input("features", TensorProto.FLOAT, [1, config.d_model, "rows", "columns"])
    positional_encoding = _add_positional_encoding(graph, features, config.d_model)

    memory = add_op("Transpose", add_op("Reshape", features, [config.d_model, -1]), perm=[1, 0])
    head_count = config.encoder_attention_heads
    for index in range(config.encoder_layers):
        name = f"model.encoder.layers.{index}"
        queries = add_op("Add", memory, positional_encoding)
        memory = builder.add_attention(
            f"{name}.self_attn", head_count, residual=memory, queries=queries, keys=queries, values=memory
        )
        memory = builder.add_feed_forward(name, memory)

    query_embeddings = checkpoint.weights["model.query_position_embeddings.weight"]
    head_count = config.decoder_attention_heads
    state = add_op("ConstantOfShape", query_embeddings.shape)
    memory_keys = add_op("Add", memory, positional_encoding)
    for index in range(get_decoder_layer_count(checkpoint)):
        name = f"model.decoder.layers.{index}"
        queries = add_op("Add", state, query_embeddings)
        state = builder.add_attention(
            f"{name}.self_attn", head_count, residual=state, queries=queries, keys=queries, values=state
        )
        queries = add_op("Add", state, query_embeddings)
        state = builder.add_attention(
            f"{name}.encoder_attn", head_count, residual=state, queries=queries, keys=memory_keys, values=memory
        )
        state = builder.add_feed_forward(name, state)
    return graph.build_model("state", builder.add_layer_norm("model.decoder.layernorm", state), query_embeddings.shape)


def _add_positional_encoding(graph: Graph, features: Tensor, channel_count: int) -> Tensor:
    """Return the sinusoidal positional encoding of `features`, of shape (rows * columns, `channel_count`).

    The first half of the channels encodes the row, and the second half the column.
    """
    add_op = graph.add_op
    channels = np.arange(channel_count // 2)
    frequencies = 2 * np.pi / POSITION_TEMPERATURE ** (channels // 2 * 4 / channel_count)
    axis_encodings = []
    for axis, shape, pads in [
        (2, [-1, 1, 1], [0, 0, 0, 0, 0, channel_count // 2]),
        (3, [1, -1, 1], [0, 0, channel_count // 2, 0, 0, 0]),
    ]:
        cell_count = add_op("Cast", add_op("Gather", add_op("Shape", features), axis), to=TensorProto.FLOAT)
        positions = add_op("Div", add_op("Range", 1.0, add_op("Add", cell_count, 1.0), 1.0), cell_count)
        angles = add_op("Mul", add_op("Reshape", positions, shape), frequencies)
        # Odd channels are cosines, computed as sines with a phase of pi / 2.
        angles = add_op("Add", angles, channels % 2 * np.pi / 2)
        axis_encodings.append(add_op("Pad", add_op("Sin", angles), pads))
    return add_op("Reshape", add_op("Add", *axis_encodings), [-1, channel_count])


class _LayerBuilder:
    """Builder of transformer layers in `graph`, by the names of their weights. Tensors are (tokens, channels)."""

    def __init__(self, checkpoint: Checkpoint) -> None:
        self.graph = Graph()
        self._weights = checkpoint.weights
        self._channel_count = checkpoint.config.d_model

    def add_linear(self, name: str, tokens: Tensor, gain: float = 1.0) -> Tensor:
        product = self.graph.add_op("MatMul", tokens, gain * self._weights[f"{name}.weight"].T)
        return self.graph.add_op("Add", product, gain * self._weights[f"{name}.bias"])

    def add_layer_norm(self, name: str, tokens: Tensor) -> Tensor:
        return self.graph.add_op(
            "LayerNormalization", tokens, self._weights[f"{name}.weight"], self._weights[f"{name}.bias"]
        )

    def add_attention(
        self, name: str, head_count: int, *, residual: Tensor, queries: Tensor, keys: Tensor, values: Tensor
    ) -> Tensor:
        add_op = self.graph.add_op
        head_size = self._channel_count // head_count

        def split_heads(tokens: Tensor, permutation: list[int]) -> Tensor:
            return add_op("Transpose", add_op("Reshape", tokens, [-1, head_count, head_size]), perm=permutation)

        queries = split_heads(self.add_linear(f"{name}.q_proj", queries, gain=head_size**-0.5), [1, 0, 2])
        keys = split_heads(self.add_linear(f"{name}.k_proj", keys), [1, 2, 0])
        values = split_heads(self.add_linear(f"{name}.v_proj", values), [1, 0, 2])
        context = add_op("MatMul", add_op("Softmax", add_op("MatMul", queries, keys), axis=-1), values)
        context = add_op("Reshape", add_op("Transpose", context, perm=[1, 0, 2]), [-1, self._channel_count])
        output = self.add_linear(f"{name}.out_proj", context)
        return self.add_layer_norm(f"{name}_layer_norm", add_op("Add", residual, output))

    def add_feed_forward(self, name: str, tokens: Tensor) -> Tensor:
        activations = self.graph.add_op("Relu", self.add_linear(f"{name}.fc1", tokens))
        output = self.add_linear(f"{name}.fc2", activations)
        return self.add_layer_norm(f"{name}.final_layer_norm", self.graph.add_op("Add", tokens, output))
