"""The web service of docs/serving.md, on a real server."""

import http.client
import json
import os
import re
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[3]


@pytest.fixture
def post(model):
    model.save("tickets.model")
    section = (ROOT / "docs/serving.md").read_text("utf-8").partition("## A web service")[2]
    Path("service.py").write_text(re.search(r"```python\n(.*?)```", section, re.DOTALL)[1])
    command = [sys.executable, "-m", "uvicorn", "service:app", "--host", "127.0.0.1", "--port", "0", "--no-access-log"]
    environment = os.environ | {"PYTHONPATH": str(ROOT)}

    def post(texts):
        with closing(http.client.HTTPConnection("127.0.0.1", port, timeout=60)) as connection:
            connection.request("POST", "/predict", json.dumps({"texts": texts}), {"Content-Type": "application/json"})
            response = connection.getresponse()
            return response.status, json.load(response)

    with subprocess.Popen(command, env=environment, stderr=subprocess.PIPE, text=True) as server:
        try:
            port = next(int(found[1]) for line in server.stderr if (found := re.search(r"127\.0\.0\.1:(\d+)", line)))
            yield post
        finally:
            server.kill()


def test_the_service_answers_as_the_model_does(post, model):
    texts = ["wet storm", "", "spy 😀"]
    pairs = zip(model.predict(texts), model.predict_proba(texts).max(axis=1), strict=True)
    expected = [{"label": label, "probability": probability} for label, probability in pairs]
    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(post, [texts] * 8)) == [(200, expected)] * 8
    assert post([]) == (200, [])
    assert post("one text")[0] == post([""] * 1001)[0] == 422
