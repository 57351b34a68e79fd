import json
import shutil
import subprocess
import sys

import numpy as np
import pytest
import torch
import transformers
from safetensors.torch import load_file, save_file
from scipy.stats import spearmanr

from harness import tiny_models
from haustra import synthetic
from haustra.errors import ModelError
from haustra_workers.depth import Estimates, load_estimator
from haustra_workers.depth.cached import CachedEstimator
from haustra_workers.depth.densenet import DenseDepth, from_reciprocal, to_reciprocal
from haustra_workers.depth.huggingface import gives_inverse_depth
from haustra_workers.depth.pix2pix import Discriminator, Generator

pytestmark = pytest.mark.slow

VIEWS = np.random.default_rng(0).integers(0, 256, (3, 32, 32, 3), np.uint8)


@pytest.fixture
def folder(tmp_path):
    tiny_models.save_model(tmp_path / "model", tiny_models.dpt_config())
    return tmp_path / "model"


def test_importing_the_package_leaves_torch_alone():
    code = "import sys, haustra_workers.depth; sys.exit('torch' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0


def test_dpt_large_puts_the_lumen_farthest():
    estimator = load_estimator("dpt")
    frame = synthetic.render(synthetic.polyp_scene(1), synthetic.clean_look(1), estimator.size)
    estimates = estimator.estimate(frame.rgb[None])
    assert estimator.fingerprint == "e864c8803bb9dd91226b0d72ca54323b"
    assert estimates.embedding is None
    assert spearmanr(estimates.depth.ravel(), frame.depth.ravel()).statistic > 0.5


@pytest.mark.parametrize(
    ("config", "sign"),
    [
        (tiny_models.dpt_config(), -1),
        (tiny_models.depth_anything_config("relative"), -1),
        (tiny_models.depth_anything_config("metric"), 1),
    ],
    ids=["dpt", "relative", "metric"],
)
def test_inverse_depth_is_flipped_and_metric_depth_is_not(tmp_path, config, sign):
    model = tiny_models.save_model(tmp_path, config)
    pixels = (VIEWS / 255 - [0.4, 0.5, 0.6]) / [0.2, 0.3, 0.4]
    with torch.no_grad():
        raw = model(torch.tensor(pixels).float().permute(0, 3, 1, 2)).predicted_depth.numpy()
    estimator = load_estimator(str(tmp_path))
    depth = estimator.estimate(VIEWS).depth
    assert (estimator.size, depth.dtype) == (tiny_models.SIZE, np.float32)
    assert np.ptp(raw) > 0
    np.testing.assert_allclose(depth, sign * raw, atol=1e-3 * np.abs(raw).max())


def test_each_family_has_a_direction_or_is_refused():
    assert gives_inverse_depth(transformers.DepthProConfig())
    assert not gives_inverse_depth(transformers.GLPNConfig())
    assert not gives_inverse_depth(transformers.ZoeDepthConfig())
    backbone = tiny_models.dinov2_backbone()
    assert not gives_inverse_depth(transformers.DPTConfig(backbone_config=backbone))
    with pytest.raises(ModelError, match="not known"):
        gives_inverse_depth(transformers.ResNetConfig())


def test_the_fingerprint_follows_the_weights_and_not_their_place(tmp_path, folder):
    shutil.copytree(folder, tmp_path / "copy")
    tiny_models.save_model(tmp_path / "other", tiny_models.dpt_config(), seed=1)
    first, copy, other = (
        load_estimator(str(tmp_path / name)).fingerprint for name in ("model", "copy", "other")
    )
    assert first == copy != other


def only_pickled(folder):
    torch.save(load_file(folder / "model.safetensors"), folder / "pytorch_model.bin")
    (folder / "model.safetensors").unlink()


def headless(folder):
    tensors = load_file(folder / "model.safetensors")
    kept = {name: tensor for name, tensor in tensors.items() if not name.startswith("head")}
    save_file(kept, folder / "model.safetensors")


def cut_short(folder):
    weights = folder / "model.safetensors"
    weights.write_bytes(weights.read_bytes()[:-100])


def with_own_code(folder):
    (folder / "own.py").write_text("raise SystemExit('the code ran')")
    classes = {"AutoConfig": "own.Config", "AutoModelForDepthEstimation": "own.Model"}
    (folder / "config.json").write_text(json.dumps({"model_type": "own", "auto_map": classes}))


def without_preprocessor(folder):
    (folder / "preprocessor_config.json").unlink()


@pytest.mark.parametrize(
    ("spoil", "cause"),
    [
        (only_pickled, "model.safetensors"),
        (headless, "lack 6"),
        (cut_short, "cannot be loaded"),
        (with_own_code, "custom code"),
        (without_preprocessor, "preprocessor_config.json"),
    ],
)
def test_a_spoilt_folder_gives_no_estimator(folder, spoil, cause):
    spoil(folder)
    with pytest.raises(ModelError, match=cause):
        load_estimator(str(folder))


@pytest.mark.parametrize("name", ["", "pix2pix", "/no/such", "./missing", "a/b/c"])
def test_an_unknown_name_lists_the_choices(name):
    with pytest.raises(ModelError, match="Give haustra, dpt"):
        load_estimator(name)


@pytest.mark.parametrize(
    ("metadata", "cause"),
    [
        (None, "not written by `haustra train`"),
        ({"network": "pix2pix"}, "do not fit"),
        ({"network": "pix2pix", "size": "33"}, "do not fit"),
        ({"network": "pix2pix", "size": "32"}, "do not fit"),
    ],
)
def test_a_foreign_weights_file_is_refused(tmp_path, metadata, cause):
    path = tmp_path / "weights.safetensors"
    with pytest.raises(ModelError, match="cannot be read"):
        load_estimator(str(path))
    save_file({"other": torch.zeros(1)}, path, metadata)
    with pytest.raises(ModelError, match=cause):
        load_estimator(str(path))


def test_the_networks_have_their_published_sizes():
    def count(module):
        return sum(parameter.numel() for parameter in module.parameters())

    with torch.device("meta"):
        generator, discriminator, dense = Generator(256), Discriminator(), DenseDepth()
    # DenseNet-169 has 14,149,480 weights with its classifier of 1,000 classes.
    assert count(dense.encoder) == 14_149_480 - (1664 + 1) * 1000
    assert count(dense) // 100_000 == 426
    assert round(count(generator) / 1e5) == 544
    assert round(count(discriminator) / 1e5) == 28


def test_a_verdict_of_the_discriminator_sees_70_pixels():
    depth = torch.rand(1, 1, 128, 128, requires_grad=True)
    Discriminator().eval()(torch.rand(1, 3, 128, 128), depth)[0, 0, 7, 7].backward()
    assert depth.grad[0, 0].any(0).sum() == depth.grad[0, 0].any(1).sum() == 70


def test_reciprocal_depth_turns_back_into_depth():
    depth = torch.linspace(0, 1, 11)
    torch.testing.assert_close(from_reciprocal(to_reciprocal(depth)), depth)
    assert from_reciprocal(torch.tensor([-1.0, 0.0, 2.0])).tolist() == [1, 1, 0]


class Counting:
    size, device = 32, "cpu"

    def __init__(self, fingerprint, embeds):
        self.fingerprint, self.embeds, self.seen = fingerprint, embeds, 0

    def estimate(self, views):
        self.seen += len(views)
        values = views.astype(np.float32)
        return Estimates(values[..., 0], values[:, 0, :, 1] if self.embeds else None)


@pytest.mark.parametrize("embeds", [False, True])
def test_the_cache_computes_each_view_once_for_each_set_of_weights(tmp_path, embeds):
    inner, other = Counting("a", embeds), Counting("b", embeds)
    CachedEstimator(inner, tmp_path).estimate(VIEWS[[1, 1]])
    answers = CachedEstimator(inner, tmp_path).estimate(VIEWS)
    CachedEstimator(other, tmp_path).estimate(VIEWS)
    assert inner.seen == other.seen == 3
    np.testing.assert_equal(vars(answers), vars(inner.estimate(VIEWS)))
