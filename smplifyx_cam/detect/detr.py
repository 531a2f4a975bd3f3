"""Person boxes from DETR (Carion et al. 2020), run straight from the weights of facebook/detr-resnet-50."""

import math
from pathlib import Path

import numpy as np
import torch
from numpy.typing import NDArray
from safetensors import SafetensorError
from safetensors.torch import load_file
from torch import Tensor
from torch.nn import functional

from smplifyx_cam.detect.crops import resized
from smplifyx_cam.errors import InputError
from smplifyx_cam.networks.resnet import ResNet, imagenet_input

INPUT_PIXELS = 640 * 448
"""Pictures are resized to about this area, which sets the cost, whatever their shape."""
MIN_SCORE = 0.8
_TRUNK = "model.backbone.conv_encoder.model."
_LAYERS, _HEADS, _WIDTH, _PERSON = 6, 8, 256, 1


class Detr:
    def __init__(self, weights: Path, device: str = "cpu", dtype: torch.dtype | None = None) -> None:
        self._device = torch.device(device)
        self._dtype = dtype or _fastest_dtype(self._device)
        try:
            state = load_file(weights)
        except SafetensorError:
            raise InputError(f"{weights} is damaged; delete it, and it will be downloaded again.") from None
        self._trunk = ResNet.from_state_dict(state, _TRUNK).folded().to(self._device, self._dtype)
        # The heads stay in float32: bfloat16 would round a box's corners to several pixels.
        self._weights = {
            name.removeprefix("model."): value.to(
                self._device, self._dtype if "coder.layers" in name else None
            )
            for name, value in state.items()
            if not name.startswith(_TRUNK)
        }

    def person_boxes(self, rgb: NDArray[np.uint8]) -> NDArray[np.float32]:
        """(people, 4) x, y, width, height, the surest first."""
        size = np.array(rgb.shape[1::-1])
        # Whole cells of the trunk, so that few shapes occur and their convolution plans are reused.
        cells = np.rint(size * math.sqrt(INPUT_PIXELS / size.prod()) / 32).clip(1, 64)
        logits, boxes = self.forward(imagenet_input(resized(rgb, cells * 32)[None], self._device))
        scores, order = logits[0].softmax(-1)[:, _PERSON].sort(descending=True)
        centres, extents = np.split(
            boxes[0, order[scores > MIN_SCORE]].cpu().numpy() * np.tile(size, 2), 2, -1
        )
        low, high = (centres - extents / 2).clip(0, size), (centres + extents / 2).clip(0, size)
        return np.concatenate([low, high - low], -1).astype(np.float32)

    @torch.inference_mode()
    def forward(self, images: Tensor) -> tuple[Tensor, Tensor]:
        """Class logits (batch, 100, 92), and boxes (batch, 100, 4) as centre and size in image fractions."""
        features = self._trunk(images.to(self._dtype))
        places = _sine_places(features.shape[2], features.shape[3], self._device)
        cells = self._linear("input_projection", features.flatten(2).mT)
        for layer in (f"encoder.layers.{n}" for n in range(_LAYERS)):
            cells = self._attend(f"{layer}.self_attn", cells, places, cells, places)
            cells = self._feed_forward(layer, cells)

        queries = self._weights["query_position_embeddings.weight"]
        objects = queries.new_zeros(len(images), *queries.shape)
        for layer in (f"decoder.layers.{n}" for n in range(_LAYERS)):
            objects = self._attend(f"{layer}.self_attn", objects, queries, objects, queries)
            objects = self._attend(f"{layer}.encoder_attn", objects, queries, cells, places)
            objects = self._feed_forward(layer, objects)
        objects = self._norm("decoder.layernorm", objects)

        hidden = self._linear("bbox_predictor.layers.0", objects).relu_()
        hidden = self._linear("bbox_predictor.layers.1", hidden).relu_()
        boxes = self._linear("bbox_predictor.layers.2", hidden).sigmoid()
        return self._linear("class_labels_classifier", objects), boxes

    def _linear(self, name: str, x: Tensor) -> Tensor:
        weight = self._weights[f"{name}.weight"].flatten(1)
        return functional.linear(x.to(weight.dtype), weight, self._weights[f"{name}.bias"])

    def _norm(self, name: str, x: Tensor) -> Tensor:
        weight, bias = self._weights[f"{name}.weight"], self._weights[f"{name}.bias"]
        return functional.layer_norm(x, (_WIDTH,), weight.float(), bias.float())

    def _attend(
        self, name: str, x: Tensor, x_places: Tensor, source: Tensor, source_places: Tensor
    ) -> Tensor:
        query, key, value = (
            self._linear(f"{name}.{part}_proj", tokens).unflatten(-1, (_HEADS, -1)).transpose(1, 2)
            for part, tokens in (("q", x + x_places), ("k", source + source_places), ("v", source))
        )
        mixed = functional.scaled_dot_product_attention(query, key, value).transpose(1, 2).flatten(2)
        return self._norm(f"{name}_layer_norm", x + self._linear(f"{name}.out_proj", mixed))

    def _feed_forward(self, layer: str, x: Tensor) -> Tensor:
        change = self._linear(f"{layer}.fc2", self._linear(f"{layer}.fc1", x).relu_())
        return self._norm(f"{layer}.final_layer_norm", x + change)


def _sine_places(rows: int, columns: int, device: torch.device) -> Tensor:
    """(rows * columns, 256): waves of each cell's row, then of its column."""
    periods = 10000 ** (torch.arange(_WIDTH // 4, device=device) / (_WIDTH // 4))

    def waves(count: int) -> Tensor:
        phases = torch.arange(1, count + 1, device=device)[:, None] * (2 * math.pi / count) / periods
        return torch.stack([phases.sin(), phases.cos()], -1).flatten(1)

    return torch.cat([waves(rows).repeat_interleave(columns, 0), waves(columns).repeat(rows, 1)], -1)


def _fastest_dtype(device: torch.device) -> torch.dtype:
    """bfloat16 on the CPUs that have instructions for it; emulated, it is slower than float32."""
    native = device.type == "cpu" and getattr(torch.cpu, "_is_avx512_bf16_supported", bool)()
    return torch.bfloat16 if native else torch.float32
