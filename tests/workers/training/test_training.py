import json
import shutil
from dataclasses import replace

import cv2
import numpy as np
import pytest
import torch
from click.testing import CliRunner
from filelock import FileLock
from hypothesis import given
from hypothesis import strategies as st
from safetensors.torch import load_file

from haustra.errors import HaustraError, InvalidInputError, TooLargeError
from haustra.settings import Settings
from haustra.synthetic import FIRST_HELD_OUT_SEED
from haustra_server.cli.train import train as train_command
from haustra_workers.depth import densenet, load_estimator, pix2pix
from haustra_workers.training.densenet import DenseNetRecipe, depth_loss
from haustra_workers.training.loop import batch_rows, train
from haustra_workers.training.pix2pix import Pix2pixRecipe
from haustra_workers.training.plan import MAX_FRAMES, MAX_SEED, Plan
from haustra_workers.training.recipe import colour_and_depth
from haustra_workers.training.samples import training_samples
from haustra_workers.training.sources import Sample, paired_files, paired_sample

PLAN = Plan("pix2pix", size=32, frames=6, steps=4, batch=4)


@pytest.fixture(autouse=True)
def narrow_networks(monkeypatch):
    monkeypatch.setattr(pix2pix, "WIDTH", 4)
    monkeypatch.setattr(densenet, "BLOCKS", (1, 1, 1, 2))


def ramp(number, size=32):
    """A tilted plane, darker where it is farther."""
    angle = np.random.default_rng(number).uniform(0, 2 * np.pi)
    y, x = np.mgrid[-1 : 1 : size * 1j, -1 : 1 : size * 1j]
    depth = (0.5 + 0.3 * (x * np.cos(angle) + y * np.sin(angle))).astype(np.float32)
    rgb = (255 * (1 - depth[..., None]) * [1, 0.8, 0.7]).astype(np.uint8)
    return Sample(rgb, depth, np.ones((size, size), bool))


def write_pairs(folder, colour="FrameBuffer_{}.png", depth="Depth_{}.png", count=6):
    for number in range(count):
        sample = ramp(number)
        for name, image in (
            (colour, sample.rgb[..., ::-1]),
            (depth, (sample.depth * 65535).astype(np.uint16)),
        ):
            path = folder / name.format(number)
            path.parent.mkdir(parents=True, exist_ok=True)
            cv2.imwrite(str(path), image)
    return folder


def interrupted(kind, at):
    class Interrupted(kind):
        def step(self, batch, done):
            losses = super().step(batch, done)
            if done >= at:
                raise KeyboardInterrupt
            return losses

    return Interrupted


@pytest.mark.slow
@pytest.mark.parametrize(
    ("kind", "plan"),
    [
        (Pix2pixRecipe, replace(PLAN, size=64)),  # Smaller generators have no dropout.
        (DenseNetRecipe, replace(PLAN, network="densenet")),
    ],
)
def test_a_resumed_run_gives_the_weights_of_an_unbroken_one(tmp_path, kind, plan):
    whole = train(kind, plan, tmp_path / "whole")
    with pytest.raises(KeyboardInterrupt):
        train(interrupted(kind, 0.5), plan, tmp_path / "broken", checkpoint_seconds=0)
    assert not list((tmp_path / "broken").glob("*.safetensors"))
    resumed = train(kind, plan, tmp_path / "broken")
    other = train(kind, replace(plan, seed=1), tmp_path / "other")

    torch.testing.assert_close(load_file(resumed), load_file(whole), rtol=0, atol=0)
    prints = [load_estimator(str(path)).fingerprint for path in (whole, resumed, other)]
    assert prints[0] == prints[1] != prints[2]
    log = resumed.with_suffix(".losses.jsonl").read_text().splitlines()
    assert [json.loads(line)["step"] for line in log] == [1, 2, 3, 4]


@pytest.mark.slow
@pytest.mark.parametrize(("network", "steps"), [("pix2pix", 100), ("densenet", 50)])
def test_the_command_learns_which_way_is_far(tmp_path, network, steps):
    data = write_pairs(tmp_path / "data", count=16)
    options = ["--data", str(data), "--size", "32", "--steps", str(steps), "--batch", "4"]
    result = CliRunner().invoke(train_command, [network, str(tmp_path), *options], obj=Settings())
    assert result.exit_code == 0, result.output
    unseen = ramp(99)
    depth = load_estimator(result.stdout.strip()).estimate(unseen.rgb[None]).depth[0]
    assert np.corrcoef(cv2.resize(depth, (32, 32)).ravel(), unseen.depth.ravel())[0, 1] > 0.7


def test_a_run_is_not_resumed_with_other_options_or_from_damage(tmp_path):
    checkpoint = train(Pix2pixRecipe, PLAN, tmp_path).with_suffix(".checkpoint")
    with pytest.raises(InvalidInputError, match="began with batch 4"):
        train(Pix2pixRecipe, replace(PLAN, batch=2), tmp_path)
    checkpoint.write_bytes(checkpoint.read_bytes()[:1000])
    with pytest.raises(InvalidInputError, match="damaged"):
        train(Pix2pixRecipe, PLAN, tmp_path)


def test_two_runs_do_not_share_a_folder(tmp_path):
    with FileLock(tmp_path / ".lock"), pytest.raises(InvalidInputError, match="Another run"):
        train(Pix2pixRecipe, PLAN, tmp_path)


def test_a_diverged_run_writes_no_weights(tmp_path):
    class Diverging(Pix2pixRecipe):
        def step(self, batch, done):
            return {"loss": float("nan")}

    with pytest.raises(HaustraError, match="diverged at step 1"):
        train(Diverging, PLAN, tmp_path)
    assert not list(tmp_path.glob("pix2pix.*"))


def test_samples_are_made_and_prepared_once_across_an_interruption(tmp_path):
    made, prepared = [], []

    class Preparing(Pix2pixRecipe):
        def render(self, seed):
            made.append(seed)
            return ramp(seed)

        def prepare(self, samples):
            prepared.append(len(samples["rgb"]))
            if len(prepared) == 2:
                raise KeyboardInterrupt
            return {"corner": samples["depth"][:, 0, 0]}

    recipe = Preparing(replace(PLAN, frames=40), "cpu", None)
    with pytest.raises(KeyboardInterrupt):
        training_samples(recipe, tmp_path)
    training_samples(recipe, tmp_path)
    samples = training_samples(recipe, tmp_path)
    assert (sorted(made), prepared) == (list(range(40)), [32, 8, 8])
    np.testing.assert_equal(samples, {"corner": [ramp(n).depth[0, 0] for n in range(40)]})


def test_samples_that_would_fill_the_disk_are_refused(tmp_path, monkeypatch):
    usage = shutil.disk_usage(tmp_path)._replace(free=1000)
    monkeypatch.setattr(shutil, "disk_usage", lambda _: usage)
    with pytest.raises(TooLargeError, match="fewer frames"):
        train(Pix2pixRecipe, PLAN, tmp_path)


def test_no_plan_reaches_the_seeds_kept_for_evaluation():
    largest = replace(PLAN, seed=MAX_SEED, frames=MAX_FRAMES)
    assert largest.frame_seed(MAX_FRAMES - 1) < FIRST_HELD_OUT_SEED
    for change in ({"seed": MAX_SEED + 1}, {"frames": MAX_FRAMES + 1}, {"seed": -1}):
        with pytest.raises(InvalidInputError, match="must be from"):
            replace(largest, **change)


@given(count=st.integers(1, 20), batch=st.integers(2, 9))
def test_each_pass_takes_each_sample_once(count, batch):
    rows = [batch_rows(replace(PLAN, batch=batch), count, step) for step in range(count)]
    assert (np.sort(np.reshape(rows, (batch, count))) == np.arange(count)).all()


@pytest.mark.slow
@given(seed=st.integers(0, 100))
def test_colour_and_depth_are_turned_together(seed):
    torch.manual_seed(seed)
    rgb = torch.randperm(256).reshape(1, 16, 16, 1).expand(1, 16, 16, 3).byte()
    colour, depth = colour_and_depth({"rgb": rgb, "depth": 3 + 2 * rgb[..., 0].float()})
    torch.testing.assert_close(colour[:, :1], depth)


@pytest.mark.slow
def test_the_densenet_loss_is_the_published_one():
    made, true = np.random.default_rng(0).uniform(1, 10, (2, 13, 13))
    steps = np.arange(-5, 6) ** 2
    window = np.exp(-np.add.outer(steps, steps) / 4.5)
    window /= window.sum()
    similarities = []
    for top, left in np.ndindex(3, 3):
        a, b = (image[top : top + 11, left : left + 11] for image in (made, true))
        mean_a, mean_b = (window * a).sum(), (window * b).sum()
        spread = (window * (a - mean_a) ** 2).sum() + (window * (b - mean_b) ** 2).sum()
        together = (window * (a - mean_a) * (b - mean_b)).sum()
        light = (2 * mean_a * mean_b + 0.1**2) / (mean_a**2 + mean_b**2 + 0.1**2)
        similarities.append(light * (2 * together + 0.3**2) / (spread + 0.3**2))
    gradients = sum(abs(np.diff(made, axis=a) - np.diff(true, axis=a)).mean() for a in (0, 1))
    expected = 0.1 * abs(made - true).mean() + gradients + (1 - np.mean(similarities)) / 2
    tensors = (torch.tensor(image).float()[None, None] for image in (made, true))
    assert depth_loss(*tensors, span=10).item() == pytest.approx(expected, rel=1e-5)


@pytest.mark.parametrize(
    ("colour", "depth"),
    [
        ("Frames_S1/FrameBuffer_{}.png", "Frames_S1/Depth_{}.png"),
        ("T1/C_T1_L1_1_resized_FrameBuffer_{}.png", "T1/C_T1_L1_1_resized_Depth_{}.png"),
        ("rgb/{}.jpg", "depth/{}.png"),
        ("{}.png", "depth/{}.png"),
    ],
)
def test_the_usual_layouts_of_pairs_are_read(tmp_path, colour, depth):
    files = paired_files(write_pairs(tmp_path, colour, depth), 3)
    assert files == [tmp_path / colour.format(number) for number in (0, 2, 4)]
    sample, flipped = (paired_sample(files[1], 32, near) for near in (False, True))
    np.testing.assert_allclose(sample.rgb, ramp(2).rgb, atol=6)
    np.testing.assert_allclose(sample.depth, ramp(2).depth, atol=1e-4)
    np.testing.assert_allclose(flipped.depth, 1 - sample.depth, atol=1e-6)


@pytest.mark.parametrize(
    ("image", "cause"),
    [(np.zeros((8, 8), np.uint8), "not the size"), (ramp(0).rgb, "false colour")],
)
def test_depth_that_cannot_be_right_is_refused(tmp_path, image, cause):
    with pytest.raises(InvalidInputError, match="no colour and depth pairs"):
        paired_files(tmp_path, 1)
    cv2.imwrite(str(write_pairs(tmp_path, count=1) / "Depth_0.png"), image)
    with pytest.raises(InvalidInputError, match=cause):
        paired_sample(tmp_path / "FrameBuffer_0.png", 32, False)


@pytest.mark.parametrize(("name", "count", "near"), [("simcol", 10, False), ("endoslam", 60, True)])
def test_published_pairs_are_darker_where_farther(test_data, name, count, near):
    files = paired_files(test_data / name, 1000)
    sample = paired_sample(files[0], 64, near)
    assert len(files) == count
    assert np.corrcoef(sample.rgb.mean(2)[sample.mask], sample.depth[sample.mask])[0, 1] < -0.5
