import os
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from safetensors.torch import save_file
from scipy.stats import spearmanr
from transformers import Dinov2Model

from haustra import synthetic
from haustra.errors import InvalidInputError, ModelError
from haustra.features.depth_map import normalise
from haustra_workers.depth import dinov2, load_estimator
from haustra_workers.depth.dinov2_backbone import TAPS, WIDTH, load_backbone
from haustra_workers.depth.dinov2_network import load_network
from haustra_workers.depth.dinov2_runtime import TorchRunner
from haustra_workers.depth.hub import DINOV2, model_folder
from haustra_workers.depth.runtime import standardise
from haustra_workers.depth.weights import read_metadata
from haustra_workers.training.dinov2 import Dinov2Recipe, shape_loss
from haustra_workers.training.loop import train
from haustra_workers.training.muon import orthogonalised

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def backbone_folder():
    return model_folder(DINOV2, None)


@pytest.fixture(scope="module")
def estimator():
    return load_estimator("haustra")


@pytest.fixture(scope="module")
def frames(estimator):
    seeds = range(synthetic.FIRST_HELD_OUT_SEED, synthetic.FIRST_HELD_OUT_SEED + 6)
    return [
        synthetic.render(synthetic.polyp_scene(seed), synthetic.random_look(seed), estimator.size)
        for seed in seeds
    ]


@pytest.fixture(scope="module")
def views(frames):
    return np.stack([frame.rgb for frame in frames])


@pytest.fixture(scope="module")
def estimates(estimator, views):
    return estimator.estimate(views)


def grey(depth):
    return normalise(depth, np.ones((8, 8), np.bool_)).astype(int)


def test_the_backbone_computes_what_transformers_does(backbone_folder):
    colour = torch.rand(2, 3, 56, 56, generator=torch.Generator().manual_seed(0))
    tokens = load_backbone(backbone_folder, 56)(colour)
    with torch.no_grad():
        published = Dinov2Model.from_pretrained(backbone_folder)
        theirs = published(standardise(colour), output_hidden_states=True)
    taps = [torch.layer_norm(theirs.hidden_states[n][:, 1:], (WIDTH,)) for n in TAPS]
    torch.testing.assert_close(tokens, torch.cat(taps, 2), atol=2e-3, rtol=1e-3)


def test_the_shipped_head_finds_the_shape_of_unseen_scenes(frames, estimates):
    correlations = [
        spearmanr(grey(made).ravel(), grey(np.log(frame.depth)).ravel()).statistic
        for made, frame in zip(estimates.depth, frames, strict=True)
    ]
    assert np.mean(correlations) > 0.93


def test_embeddings_have_unit_length(estimates):
    assert (estimates.embedding.shape, estimates.embedding.dtype) == ((6, 384), np.float32)
    np.testing.assert_allclose(np.linalg.norm(estimates.embedding, axis=1), 1, atol=1e-6)


def test_a_frame_does_not_depend_on_its_batch(estimator, views, estimates):
    alone = estimator.estimate(views[2:3])
    assert np.array_equal(alone.depth[0], estimates.depth[2])
    assert np.array_equal(alone.embedding[0], estimates.embedding[2])


def test_integer_features_agree_with_those_of_the_gpu_path(backbone_folder, views, estimates):
    network = load_network(dinov2.SHIPPED_HEAD, backbone_folder)
    depth, embedding = TorchRunner(network, "cpu")(views)
    similarity = estimates.embedding @ embedding.T / np.linalg.norm(embedding, axis=1)
    assert similarity.diagonal().min() > 0.98
    assert np.array_equal(similarity.argmax(axis=1), np.arange(len(views)))
    for exact, quick in zip(depth, estimates.depth, strict=True):
        assert np.abs(grey(exact) - grey(quick)).mean() < 4


def test_a_later_start_gives_the_same_features_without_torch(estimator, views, estimates, tmp_path):
    np.save(file := tmp_path / "array.npy", views[:1])
    script = f"""if True:
        import sys, numpy, haustra_workers.depth as depth
        made = depth.load_estimator("haustra").estimate(numpy.load("{file}"))
        numpy.save("{file}", made.embedding)
        sys.exit("torch" in sys.modules)
    """
    assert subprocess.run([sys.executable, "-c", script]).returncode == (estimator.device == "cuda")
    assert np.array_equal(np.load(file), estimates.embedding[:1])


@pytest.mark.parametrize("level", [0, 255])
def test_a_blank_view_gives_finite_features(estimator, level):
    blank = estimator.estimate(np.full((1, estimator.size, estimator.size, 3), level, np.uint8))
    assert np.isfinite(blank.depth).all()
    assert np.isfinite(blank.embedding).all()


def test_the_runtime_is_told_to_send_no_telemetry(estimator):
    assert estimator.device == "cuda" or os.environ["ORT_DISABLE_TELEMETRY"] == "1"


def test_the_shipped_head_is_small_and_comes_from_the_default_plan():
    metadata = read_metadata(dinov2.SHIPPED_HEAD)
    assert dinov2.SHIPPED_HEAD.stat().st_size < 10_000_000
    assert metadata["data"] == "rendered"
    for name in ("size", "frames", "steps", "batch", "seed"):
        assert int(metadata[name]) == getattr(Dinov2Recipe.default_plan, name)


def test_a_newly_trained_head_loads_and_has_learned_its_frames(tmp_path, estimator):
    plan = replace(Dinov2Recipe.default_plan, size=56, frames=4, steps=30, batch=4)
    trained = load_estimator(str(train(Dinov2Recipe, plan, tmp_path)))
    sample = Dinov2Recipe(plan, "cpu", None).render(1)
    made = trained.estimate(sample.rgb[None]).depth[0]
    assert trained.fingerprint != estimator.fingerprint
    assert spearmanr(grey(made).ravel(), grey(sample.depth).ravel()).statistic > 0.7


def test_a_size_that_is_not_whole_patches_is_refused():
    with pytest.raises(InvalidInputError, match="14 divides"):
        Dinov2Recipe(replace(Dinov2Recipe.default_plan, size=64), "cpu", None)


def test_foreign_or_damaged_weights_are_a_clear_error(tmp_path):
    head = tmp_path / "head.safetensors"
    save_file({"other": torch.zeros(1)}, head, {"network": "haustra", "size": "196"})
    with pytest.raises(ModelError, match="train it again"):
        load_estimator(str(head))
    (tmp_path / "model.safetensors").write_bytes(b"cut short")
    with pytest.raises(ModelError, match="Fetch or copy it again"):
        load_backbone(tmp_path, 196)


@given(st.integers(0, 1000), st.floats(-5, 5))
def test_the_loss_ignores_the_unit_of_depth_but_not_its_direction(seed, shift):
    true = torch.randn(2, 1, 16, 16, generator=torch.Generator().manual_seed(seed))
    polyp = (true < -1).float()
    assert shape_loss(true + shift, true, polyp) < 1e-3
    assert shape_loss(-true, true, polyp) > shape_loss(-true, true, 0 * polyp) > 1


@given(st.integers(0, 1000), st.sampled_from([(4, 40), (40, 4)]))
def test_orthogonalising_keeps_directions_and_levels_their_sizes(seed, shape):
    matrix = torch.randn(shape, generator=torch.Generator().manual_seed(seed))
    left, _, right = torch.linalg.svd(matrix, full_matrices=False)
    torch.testing.assert_close(
        left.T @ orthogonalised(matrix) @ right.T, torch.eye(4), atol=0.35, rtol=0
    )
