import http.client
import json
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from urllib.parse import urlsplit

import pytest

from crossvqa.review import server
from crossvqa.review.verdicts import VerdictStore
from crossvqa.runtime.paths import Path


def request(port, route, body=None, **headers):
    connection = http.client.HTTPConnection("127.0.0.1", port, timeout=60)
    headers = {"Content-Type": "application/json"} | {
        k.replace("_", "-"): v for k, v in headers.items()
    }
    connection.request("POST" if body else "GET", route, body and json.dumps(body), headers)
    with connection.getresponse() as response:
        return response.status, response.read()


def test_twenty_reviewers_and_a_kill_lose_and_repeat_nothing(serve, run):
    server = serve("--sample=20")
    port, acknowledged, halfway = urlsplit(server.url).port, [], threading.Event()

    def insist(route, body):
        for _ in range(600):
            try:
                status, reply = request(port, route, body)
            except (OSError, http.client.HTTPException):
                time.sleep(0.2)
            else:
                assert status == 200, reply
                return json.loads(reply)
        pytest.fail("the server did not come back")

    def work(name):
        state = insist("/api/next", {"reviewer": name})
        while state["items"]:
            key = state["items"][0]["id"]
            state = insist("/api/verdict", {"id": key, "reviewer": name, "relevant": "no"})
            acknowledged.append((key, name))
            if len(acknowledged) > 150:
                halfway.set()

    with ThreadPoolExecutor(20) as pool:
        work_done = pool.map(work, [f"reviewer {n}" for n in range(20)])
        assert halfway.wait(120)
        server.kill()
        server.wait()
        before = set(acknowledged)
        assert before <= {(v.id, v.reviewer) for v in VerdictStore(Path(run)).read_verdicts()}
        serve(port=port)
        list(work_done)
    stored = [(verdict.id, verdict.reviewer) for verdict in VerdictStore(Path(run)).read_verdicts()]
    assert sorted(stored) == sorted(acknowledged) and len(before) < len(stored)
    counts = Counter(key for key, _ in stored)
    # The restart forgets who had which question open, and each had one.
    assert len(counts) == 120 and min(counts.values()) == 3 and len(stored) <= 360 + 20


def test_the_server_refuses_what_its_page_would_not_send(serve, run, cli):
    port = urlsplit(serve("--sample=1").url).port
    [item, _] = json.loads(request(port, "/api/next", {"reviewer": "a"})[1])["items"]
    verdict = {"id": item["id"], "reviewer": "a", "relevant": "no"}
    refused = [
        (403, request(port, "/api/verdict", verdict, Origin="http://example.test")),
        (403, request(port, "/", Host="example.test")),
        (415, request(port, "/api/verdict", verdict, Content_Type="text/plain")),
        (413, request(port, "/api/verdict", verdict | {"answer": "a" * 20_000})),
        (400, request(port, "/api/verdict", verdict | {"relevant": "maybe"})),
        (400, request(port, "/api/verdict", verdict | {"id": "other"})),
        (404, request(port, "/images/..%2F..%2Frun.json")),
        (404, request(port, "/../server.py")),
    ]
    assert [status for _, (status, _) in refused] == [expected for expected, _ in refused]
    assert VerdictStore(Path(run)).read_verdicts() == []
    assert request(port, f"/images/{item['id']}")[1].startswith(b"\xff\xd8")
    assert "another crossvqa job" in cli("review", run, "--port=0", "--sample=9")[2]
    assert VerdictStore(Path(run)).read_settings()["sample"] == 1


def test_a_token_guards_every_route(serve):
    port = urlsplit(serve(CROSSVQA_REVIEW_TOKEN="secret").url).port
    for route, body in (("/", None), ("/api/next", {"reviewer": "a"}), ("/?token=wrong", None)):
        assert request(port, route, body)[0] == 401
        assert request(port, route, body, Authorization="Bearer secret")[0] == 200


def test_only_loopback_goes_without_a_token():
    assert {server.choose_token(host) for host in ("127.0.0.1", "localhost", "::1")} == {None}
    assert (
        len({server.choose_token(host) for host in ("0.0.0.0", "::", "", "a.test")} - {None}) == 4
    )
