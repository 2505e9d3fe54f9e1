"""The SDK's agent loop, which uses threads if it can, through the gateway."""

import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import anthropic
import pytest

TURNS = 3
THREAD_TOKENS = 150_000


class Model(BaseHTTPRequestHandler):
    """Calls the tool until the last turn, and keeps the bodies that it was sent."""

    def do_POST(self):
        bodies = self.server.bodies
        bodies.append(json.loads(self.rfile.read(int(self.headers["content-length"]))))
        turn = len(bodies)
        call = {"type": "tool_use", "id": f"toolu_{turn}", "name": "look_up", "input": {}}
        is_last = turn == TURNS
        message = {
            "id": f"msg_{turn}",
            "type": "message",
            "role": "assistant",
            "model": "claude-opus-5",
            "content": [{"type": "text", "text": "Done."} if is_last else call],
            "stop_reason": "end_turn" if is_last else "tool_use",
            "usage": {"input_tokens": THREAD_TOKENS, "output_tokens": 10},
        }
        body = json.dumps(message).encode()
        self.send_response(200)
        self.send_header("content-type", "application/json")
        self.send_header("content-length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)


@pytest.fixture
def upstream():
    with ThreadingHTTPServer(("127.0.0.1", 0), Model) as server:
        server.bodies = []
        server.url = f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever).start()
        yield server
        server.shutdown()


@anthropic.beta_tool
def look_up() -> str:
    """Looks the answer up."""
    return "42"


def run_agent(url):
    client = anthropic.Anthropic(base_url=url, api_key="test", max_retries=0)
    runner = client.beta.messages.tool_runner(
        model="claude-opus-5",
        max_tokens=100,
        tools=[look_up],
        messages=[{"role": "user", "content": "What is the answer?"}],
    )
    return runner.until_done().content[0].text


def test_it_keeps_its_thread_on_an_upstream_that_has_threads(dripgate, upstream):
    config = f'upstreams.main = {{ url = "{upstream.url}", key = "fake" }}'
    assert run_agent(dripgate("serve", config=config)) == "Done."
    kinds = [body["thread"]["type"] for body in upstream.bodies]
    assert kinds == ["create", "continue", "continue"]


def test_it_goes_on_without_a_thread_on_an_upstream_that_has_none(dripgate, upstream):
    config = f"""
        [upstreams.main]
        platform = "bedrock-mantle"
        region = "us-east-1"
        url = "{upstream.url}"
        key = "fake"
    """
    assert run_agent(dripgate("serve", config=config)) == "Done."
    assert [len(body["messages"]) for body in upstream.bodies] == [1, 3, 5]
    assert not any("thread" in body for body in upstream.bodies)


def test_its_continuations_count_against_a_limit_with_their_whole_thread(dripgate, upstream):
    config = f"""
        upstreams.main = {{ url = "{upstream.url}", key = "fake" }}
        orgs.acme = {{ max_wait = "0s", limits."*".itpm = {THREAD_TOKENS + 1_000} }}
    """
    with pytest.raises(anthropic.RateLimitError):
        run_agent(dripgate("serve", config=config))
    assert len(upstream.bodies) == 1
