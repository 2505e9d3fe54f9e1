"""The five cloud clients before the emulator, and the plain client before a gateway to each."""

import json
import threading
from datetime import datetime
from http.server import BaseHTTPRequestHandler, HTTPServer
from unittest import mock

import anthropic
import pytest
from botocore.auth import SigV4Auth
from botocore.awsrequest import AWSRequest
from botocore.credentials import Credentials

PLATFORMS = ["aws", "bedrock-mantle", "bedrock-runtime", "vertex", "foundry"]
MODEL = "claude-haiku-4-5"
MESSAGES = [{"role": "user", "content": "Hello"}]
OPTIONS = {"max_retries": 0, "default_headers": {"dripgate-emulate": "input_tokens=6000"}}
SIGNING = {"aws_access_key": "AKIDFAKE", "aws_secret_key": "fake", "aws_region": "us-east-1"}
AWS_ENV = {
    "AWS_ACCESS_KEY_ID": "AKIDFAKE",
    "AWS_SECRET_ACCESS_KEY": "fake",
    "AWS_SESSION_TOKEN": "fake-token",
}
SITES = {
    "aws": 'region = "us-east-1", workspace_id = "wrkspc_1"',
    "bedrock-mantle": 'region = "us-east-1"',
    "bedrock-runtime": 'region = "us-east-1"',
    "vertex": 'region = "global", project = "p", key = "fake"',
    "foundry": 'key = "fake"',
}
REFUSALS = {
    "aws": "rate limit of 10,000 input tokens per minute",
    "bedrock-mantle": "input tokens per minute, with max_tokens included",
    "bedrock-runtime": "Too many tokens, please wait before trying again.",
    "vertex": "RESOURCE_EXHAUSTED",
    "foundry": "UserByModelByMinuteUncachedInputTokens. Please wait 12 seconds",
}


def cloud_client(platform, url):
    """The platform's own client, and its name for the model."""
    match platform:
        case "aws":
            return anthropic.AnthropicAWS(
                base_url=url, workspace_id="wrkspc_1", **SIGNING, **OPTIONS
            ), MODEL
        case "bedrock-mantle":
            client = anthropic.AnthropicBedrockMantle(
                base_url=f"{url}/anthropic", **SIGNING, **OPTIONS
            )
            return client, f"anthropic.{MODEL}"
        case "bedrock-runtime":
            client = anthropic.AnthropicBedrock(base_url=url, **SIGNING, **OPTIONS)
            return client, f"global.anthropic.{MODEL}-20251001-v1:0"
        case "vertex":
            client = anthropic.AnthropicVertex(
                base_url=f"{url}/v1", region="global", project_id="p", access_token="t", **OPTIONS
            )
            return client, f"{MODEL}@20251001"
        case "foundry":
            client = anthropic.AnthropicFoundry(base_url=f"{url}/anthropic", api_key="k", **OPTIONS)
            return client, MODEL


def emulate(dripgate, platform):
    return dripgate("emulate", "--platform", platform, "--clock", "manual", "--itpm", "10000")


def plain_client(dripgate, platform, url, site=None, env=AWS_ENV):
    config = f"""
        upstreams.cloud = {{ platform = "{platform}", url = "{url}", {site or SITES[platform]} }}
        orgs.acme.max_wait = "0s"
    """
    gateway = dripgate("serve", config=config, env=env)
    return anthropic.Anthropic(base_url=gateway, api_key="unused", **OPTIONS)


def whole(client, model):
    return client.messages.create(model=model, max_tokens=20, messages=MESSAGES)


def streamed(client, model):
    with client.messages.stream(model=model, max_tokens=20, messages=MESSAGES) as stream:
        return stream.get_final_message()


def served_then_refused(send, client, model):
    assert client.messages.count_tokens(model=model, messages=MESSAGES).input_tokens == 6000
    message = send(client, model)
    assert message.content[0].text
    assert (message.usage.input_tokens, message.usage.output_tokens) == (6000, 20)
    with pytest.raises(anthropic.RateLimitError) as refusal:
        send(client, model)
    return refusal.value


@pytest.mark.parametrize("send", [whole, streamed])
@pytest.mark.parametrize("platform", PLATFORMS)
def test_a_cloud_client_is_served_and_then_meets_its_own_429(dripgate, platform, send):
    refusal = served_then_refused(send, *cloud_client(platform, emulate(dripgate, platform)))
    assert REFUSALS[platform] in json.dumps(refusal.body)
    for header in ["retry-after", "anthropic-ratelimit-input-tokens-limit"]:
        assert (header in refusal.response.headers) == (platform == "aws")


@pytest.mark.parametrize("send", [whole, streamed])
@pytest.mark.parametrize("platform", PLATFORMS)
def test_the_plain_client_passes_through_the_gateway(dripgate, platform, send):
    client = plain_client(dripgate, platform, emulate(dripgate, platform))
    refusal = served_then_refused(send, client, MODEL)
    assert refusal.body["error"]["type"] == "rate_limit_error"
    assert int(refusal.response.headers["retry-after"]) >= 1
    assert client.models.retrieve(MODEL).id.startswith(MODEL)


def test_the_bedrock_client_reads_an_exception_frame(dripgate):
    client, model = cloud_client("bedrock-runtime", emulate(dripgate, "bedrock-runtime"))
    failing = client.with_options(
        default_headers={"dripgate-emulate": "fault=overloaded_mid_stream"}
    )
    with pytest.raises(anthropic.APIStatusError, match="serviceUnavailableException"):
        streamed(failing, model)


@pytest.fixture
def recorder():
    """A server that keeps each POST, and answers as a token service and as a model at once."""
    seen = []

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            body = self.rfile.read(int(self.headers["content-length"]))
            seen.append((self.path, self.headers, body))
            token = {"access_token": "fresh", "token_type": "Bearer", "expires_in": 3600}
            self.send_response(200)
            self.send_header("content-type", "application/json")
            self.end_headers()
            self.wfile.write(json.dumps({"type": "message", **token}).encode())

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}", seen
        server.shutdown()


@pytest.mark.parametrize(
    ("platform", "service"),
    [
        ("aws", "aws-external-anthropic"),
        ("bedrock-mantle", "bedrock-mantle"),
        ("bedrock-runtime", "bedrock"),
    ],
)
def test_botocore_signs_what_the_gateway_sent_the_same_way(dripgate, recorder, platform, service):
    url, seen = recorder
    models = f'models = {{ {MODEL} = "arn:aws:bedrock:us-east-1:1:inference-profile/abc" }}'
    whole(plain_client(dripgate, platform, url, f"{SITES[platform]}, {models}"), MODEL)
    [(path, headers, body)] = seen

    names = headers["authorization"].split("SignedHeaders=")[1].split(",")[0].split(";")
    request = AWSRequest("POST", url + path, {name: headers[name] for name in names}, body)
    sent_at = datetime.fromisoformat(headers["x-amz-date"])
    with mock.patch("botocore.auth.get_current_datetime", return_value=sent_at):
        SigV4Auth(Credentials(*AWS_ENV.values()), service, "us-east-1").add_auth(request)
    assert headers["authorization"] == request.headers["authorization"]


def test_googles_default_credentials_give_a_token_that_is_reused(dripgate, recorder, tmp_path):
    url, seen = recorder
    user = {name: "fake" for name in ["client_id", "client_secret", "refresh_token"]}
    file = tmp_path / "credentials.json"
    file.write_text(json.dumps({"type": "authorized_user", "token_uri": f"{url}/token", **user}))
    env = {"GOOGLE_APPLICATION_CREDENTIALS": str(file)}
    client = plain_client(dripgate, "vertex", url, 'region = "global", project = "p"', env)
    whole(client, MODEL)
    seen.clear()
    whole(client, MODEL)
    [(path, headers, _)] = seen
    assert path.endswith(":rawPredict")
    assert headers["authorization"] == "Bearer fresh"
