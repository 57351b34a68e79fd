import json

import cv2
import numpy as np
import pytest
from click.testing import CliRunner
from hypothesis import given
from hypothesis import strategies as st

from harness import tiny_models
from haustra.errors import InvalidInputError
from haustra.settings import Settings
from haustra.synthetic import FIRST_HELD_OUT_SEED
from haustra.topology import Distance
from haustra_server.cli.evaluate import evaluate
from haustra_workers.datasets import Frame
from haustra_workers.depth import Estimates
from haustra_workers.evaluation.depth_lines import depth_errors, evaluate_depth_lines
from haustra_workers.evaluation.frame_sets import RENDERED, FrameSet, rendered_set
from haustra_workers.evaluation.resnet import ResNetFeatures
from haustra_workers.evaluation.retrieval import TOP, rank_vectors, score


def bump(number):
    """Two groups of three, each with its own shape. Red is depth, and green hides it."""
    rng = np.random.default_rng(number)
    y, x = np.mgrid[:40, :40] - rng.uniform(19, 21, (2, 1, 1))
    depth = np.exp(-(x**2 + y**2) / 100) if number < 3 else (x - x.min()) / 39
    green = np.full_like(depth, number % 3 * 80)
    return Frame(np.dstack([255 * depth, green, green]).astype(np.uint8), depth.astype(np.float32))


class ReadsRed:
    size, device, fingerprint = 40, "cpu", "red"

    def __init__(self, sign):
        self.sign = sign

    def estimate(self, views):
        return Estimates(self.sign * views[..., 0].astype(np.float32), None)


@given(st.lists(st.integers(0, 3), min_size=5, max_size=12), st.integers(0, 100))
def test_scores_follow_equations_14_to_16(groups, seed):
    vectors = np.random.default_rng(seed).normal(size=(len(groups), 3)).astype(np.float32)
    scores = score(rank_vectors(vectors), np.array(groups))
    for k in range(1, TOP + 1):
        precisions, f1s = [], []
        for query, group in enumerate(groups):
            if similar := groups.count(group) - 1:
                order = np.argsort(np.linalg.norm(vectors - vectors[query], axis=1))
                found = sum(groups[row] == group for row in order[1 : k + 1])
                precision, recall = found / k, found / similar
                precisions.append(precision)
                f1s.append(2 * precision * recall / (precision + recall) if found else 0)
        assert scores.precision[k - 1] == pytest.approx(np.mean(precisions))
        assert scores.f1[k - 1] == pytest.approx(np.mean(f1s))


def test_depth_errors_count_tissue_alone():
    estimate, truth = np.array([[1, 128, 255, 9], [1, 255, 255, 200]], np.uint8)
    mask = np.array([True, True, True, False])
    assert depth_errors(estimate, truth, mask) == pytest.approx(((0.25 / 3) ** 0.5, 0.75**0.5))
    assert depth_errors(np.ones(4, np.uint8), truth, mask)[1] == 0


def test_the_tables_tell_a_right_estimator_from_a_wrong_one():
    frames = FrameSet("bumps", np.arange(6) // 3, bump)
    report = evaluate_depth_lines(frames, {"right": ReadsRed(1), "flipped": ReadsRed(-1)}, None)
    tables = {table.key: table.rows for table in report.tables}
    right, flipped = tables["depth"]
    assert right["rmse"] < 0.01 and right["rank correlation"] > 0.98
    assert flipped["rmse"] > 0.5 and flipped["rank correlation"] < -0.98
    precision = {
        (row["images"], row["method"]): list(row.values())[2:] for row in tables["precision"]
    }
    assert precision["right", "lines"] == pytest.approx([1, 1, 2 / 3, 1 / 2])
    assert precision["true depth", "roll-tolerant"] == precision["right", "lines"]
    assert precision["colour", "lines"][1] < 1


def test_too_few_frames_are_refused():
    with pytest.raises(InvalidInputError, match="at least 5"):
        evaluate_depth_lines(FrameSet("few", np.arange(4) // 2, bump), {}, None)


def test_resnet_features_have_the_papers_length(tmp_path):
    views = np.stack([bump(0).rgb, bump(3).rgb])
    features = ResNetFeatures(None, tmp_path)(views)
    assert features.shape == (2, 1024)
    assert np.linalg.norm(features[0] - features[1]) > 0.1


@pytest.mark.slow
def test_the_command_prints_tables_and_writes_json(tmp_path, monkeypatch):
    monkeypatch.setattr(ResNetFeatures, "size", 32)
    tiny_models.save_model(tmp_path / "model", tiny_models.dpt_config())
    for number in range(6):
        group = tmp_path / "frames" / str(number // 3)
        group.mkdir(parents=True, exist_ok=True)
        cv2.imwrite(str(group / f"FrameBuffer_{number}.png"), bump(number).rgb)
        if number:
            depth = (bump(number).depth * 255).astype(np.uint8)
            cv2.imwrite(str(group / f"Depth_{number}.png"), depth)
    monkeypatch.chdir(tmp_path)
    arguments = ["depth-lines", "frames", "--crop", "32", "--cache", "kept", "--json", "out.json"]
    result = CliRunner().invoke(evaluate, arguments, obj=Settings(depth_model="model"))
    assert result.exit_code == 0, result.output

    saved = json.loads((tmp_path / "out.json").read_text())
    assert (saved["frames"], saved["groups"], saved["frames_with_true_depth"]) == (6, 2, 5)
    assert f"{saved['tables']['depth'][0]['rmse']:.3f}" in result.stdout
    assert [(row["images"], row["method"]) for row in saved["tables"]["f1"]] == [
        (images, method)
        for images in (str(tmp_path / "model"), "colour")
        for method in ("lines", "roll-tolerant", "ResNet-50")
    ]
    assert list(saved["tables"]["distances"][0]) == ["images", *Distance]


@pytest.mark.parametrize(
    "arguments", [[], [".", "--rendered", "28x5"], ["--rendered", "28x5", "--crop", "99"]]
)
def test_the_command_takes_one_source_of_frames(arguments):
    result = CliRunner().invoke(evaluate, ["depth-lines", *arguments], obj=Settings())
    assert result.exit_code == 2
    assert "either FOLDER" in result.output


# The last frame's mean depth in each quadrant, then its mean red, green and blue.
PINNED = {
    "20x10": [0.667, 1.175, 1.525, 2.091, 183.2, 136.5, 100.9],
    "28x5": [1.945, 1.452, 2.657, 2.308, 153.5, 87.5, 72.6],
    "28x5-roll": [1.476, 2.023, 2.064, 2.873, 152.2, 86.9, 72.0],
}


@pytest.mark.parametrize("name", RENDERED)
def test_the_rendered_groups_are_those_behind_the_published_figures(name):
    """If the renderer changes on purpose, measure docs/evaluation/depth-lines.md again."""
    frames = rendered_set(name)
    frame = frames.load(len(frames.groups) - 1)
    quadrants = frame.depth.reshape(2, 128, 2, 128).mean(axis=(1, 3))
    assert RENDERED[name].first_seed >= FIRST_HELD_OUT_SEED
    assert [*quadrants.ravel(), *frame.rgb.mean(axis=(0, 1))] == pytest.approx(PINNED[name], 0.01)
