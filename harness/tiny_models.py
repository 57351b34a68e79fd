"""Randomly initialised Hugging Face depth models, small enough to run in milliseconds."""

import json

import torch
import transformers

SIZE = 32
_VIT = {"hidden_size": 8, "num_hidden_layers": 4, "num_attention_heads": 2, "image_size": SIZE}
_NECK = {"neck_hidden_sizes": [4, 4, 4, 4], "fusion_hidden_size": 8, "initializer_range": 0.3}


def dinov2_backbone():
    return transformers.Dinov2Config(
        **_VIT, patch_size=8, out_indices=[1, 2, 3, 4], reshape_hidden_states=False
    )


def dpt_config():
    return transformers.DPTConfig(
        **_VIT, **_NECK, intermediate_size=8, backbone_out_indices=[0, 1, 2, 3]
    )


def depth_anything_config(kind):
    return transformers.DepthAnythingConfig(
        **_NECK,
        backbone_config=dinov2_backbone(),
        patch_size=8,
        reassemble_hidden_size=8,
        depth_estimation_type=kind,
    )


def save_model(folder, config, seed=0):
    """Write a model's folder, and return the model."""
    torch.manual_seed(seed)
    model = transformers.AutoModelForDepthEstimation.from_config(config).eval()
    model.save_pretrained(folder)
    preprocessor = {
        "size": {"height": SIZE, "width": SIZE},
        "image_mean": [0.4, 0.5, 0.6],
        "image_std": [0.2, 0.3, 0.4],
    }
    (folder / "preprocessor_config.json").write_text(json.dumps(preprocessor))
    return model
