import json

import cv2
import numpy as np
import pytest
from click.testing import CliRunner
from hypothesis import given
from hypothesis import strategies as st

from harness.textures import texture
from haustra.errors import InvalidInputError
from haustra.features.image_files import encode_jpeg
from haustra.features.view import FieldOfView
from haustra_server.cli.evaluate_histograms import histograms
from haustra_workers.evaluation.close_ups import corners, cut
from haustra_workers.evaluation.histogram_methods import METHODS
from haustra_workers.evaluation.ranking import mean_average_precision, places, recalls


def run(*arguments):
    return CliRunner().invoke(histograms, list(map(str, arguments)), catch_exceptions=False)


@pytest.fixture(scope="module")
def ukbench(tmp_path_factory):
    folder = tmp_path_factory.mktemp("ukbench")
    for number in range(12):
        view = np.rot90(texture(number // 4), number)[number % 4 * 9 :]
        (folder / f"ukbench{number:05}.jpg").write_bytes(encode_jpeg(view))
    return folder


@given(st.permutations(range(9)), st.integers(1, 4), st.integers(1, 9), st.integers(1, 12))
def test_recall_and_average_precision_follow_equations_6_and_8(order, count, listed, top):
    hits = [row < count for row in order[:listed]][:top]
    precision = sum(sum(hits[: i + 1]) / (i + 1) * hit for i, hit in enumerate(hits)) / count
    ranks = [places(np.array(order[:listed]), np.arange(count))]
    assert recalls(ranks, top) == pytest.approx([sum(hits) / count])
    assert mean_average_precision(ranks, top) == pytest.approx(precision)


@pytest.mark.parametrize("area", [0.5, 0.1])
def test_a_close_up_shows_what_its_outline_holds(area):
    rgb, field = texture(0), FieldOfView(40, 20, np.ones((200, 250), bool))
    close_up = cut(rgb, field, area, np.random.default_rng(0))
    assert cv2.contourArea(close_up.outline) == pytest.approx(area * 200 * 250)
    placing = cv2.getPerspectiveTransform(close_up.outline, corners(250, 200))
    again = cv2.warpPerspective(rgb, placing, (250, 200), flags=cv2.INTER_CUBIC)
    assert cv2.absdiff(again, close_up.rgb).mean() < 0.2


def test_every_method_is_scored_on_groups(ukbench, tmp_path):
    result = run(ukbench, "--json", tmp_path / "out.json", "--plots", tmp_path / "plots")
    report = json.loads((tmp_path / "out.json").read_text())
    rows = {row["method"]: row for row in report["tables"]["near-duplicates"]}
    assert report["stored frames"] == 9 and tuple(rows) == METHODS
    assert all(method in result.stdout for method in METHODS)
    for method in ("SIFT", "FP-HS-9+SIFT", "best"):
        assert (rows[method]["MR3"], rows[method]["MAP3"], rows[method]["VR3"]) == (1, 1, 0)
    check = report["tables"]["verification"][0]
    assert (check["of them verified"], check["of them verifying a frame"]) == (3, 0)
    assert all(row["ms"] > 0 for row in report["tables"]["extraction"])
    assert cv2.imread(tmp_path / "plots" / "near-duplicates.png").std() > 10


def test_close_ups_are_cut_and_scored(tmp_path):
    for number in range(4):
        (tmp_path / f"{number}.jpg").write_bytes(encode_jpeg(texture(number)))
    options = "--close-ups", "--altered", "--every", 2, "--method", "best"
    run(tmp_path, *options, "--json", tmp_path / "out.json")
    tables = json.loads((tmp_path / "out.json").read_text())["tables"]
    assert [tables[f"close-ups of {share}%"][0]["MR1"] for share in (50, 25, 10)] == [1, 1, 1]
    for row in tables["verification"]:
        assert row["right first results"] == 2 and row["median outline IoU"] > 0.95


def test_mistakes_are_named(ukbench, tmp_path):
    assert "--altered needs --close-ups" in run(ukbench, "--altered").stderr
    for arguments, cause in (
        ((ukbench, "--method", "ORB"), "ORB is none of the methods"),
        ((ukbench, "--every", 4), "only 3 queries"),
        ((tmp_path, "--close-ups"), "two or more"),
    ):
        with pytest.raises(InvalidInputError, match=cause):
            run(*arguments)
