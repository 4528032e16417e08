import json

import pytest

from bisect_ort.errors import BisectError
from bisect_ort.report.stored import load, to_json
from tests.report.examples import KINDS, fault


@pytest.mark.parametrize("kind", KINDS)
def test_a_diagnosis_comes_back_equal(tmp_path, kind):
    diagnosis = KINDS[kind]()
    (tmp_path / "report.json").write_bytes(to_json(diagnosis))
    assert load(tmp_path) == load(tmp_path / "report.json") == diagnosis
    assert json.loads(to_json(diagnosis), parse_constant=pytest.fail)["verdict"] == diagnosis.verdict


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (None, "Cannot read .*report.json: No such file"),
        (b"", "is not a report"),
        (to_json(fault())[:500], "is not a report"),
        (b'{"schema": 1}', "is not a report.*`verdict`"),
        (b'{"schema": 1, "verdict": "\xff"}', "is not a report"),
        (b'{"schema": 2, "verdict": 5}', "schema 2.*Upgrade"),
    ],
    ids=["missing", "empty", "cut short", "incomplete", "not UTF-8", "newer"],
)
def test_a_bad_file_is_a_clear_error(tmp_path, content, message):
    if content is not None:
        (tmp_path / "report.json").write_bytes(content)
    with pytest.raises(BisectError, match=message):
        load(tmp_path)
