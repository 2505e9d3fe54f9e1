"""OpenAI's SDK, unmodified, calling Claude through the emulator and through the gateway."""

import openai
import pytest

REQUEST = {"model": "claude-haiku-4-5", "messages": [{"role": "user", "content": "Hello"}]}
AT_ONCE = {"dripgate-emulate": "output_tokens=40, hold=0s"}


@pytest.fixture(params=["emulate", "serve"])
def client(request, dripgate):
    config = f"""
        upstreams.main = {{ url = "{dripgate("emulate")}", key = "upstream" }}
        [orgs.acme]
        max_wait = "0s"
        limits."*".rpm = 2
        workspaces.app.keys = ["good"]
    """
    return openai.OpenAI(
        base_url=dripgate(request.param, config=config) + "/v1",
        api_key="good",
        default_headers=AT_ONCE,
        max_retries=0,
        _strict_response_validation=True,
    )


def test_it_gets_a_completion_and_its_limits(client):
    reply = client.chat.completions.with_raw_response.create(**REQUEST)
    completion = reply.parse()
    assert completion.choices[0].message.content.startswith("This answer is made up")
    assert completion.usage.completion_tokens == 40
    assert reply.headers["x-ratelimit-limit-requests"] == "2"


def test_every_chunk_of_a_stream_has_a_choice(client):
    chunks = client.chat.completions.create(**REQUEST, stream=True)
    text = "".join(chunk.choices[0].delta.content or "" for chunk in chunks)
    assert text.startswith("This answer is made up")


def test_a_stream_gives_its_usage_when_asked(client):
    options = {"include_usage": True}
    with client.chat.completions.stream(**REQUEST, stream_options=options) as stream:
        assert stream.get_final_completion().usage.completion_tokens == 40


def test_a_limit_raises_the_sdks_own_error(client):
    def exceed_the_limit():
        for _ in range(10):
            client.chat.completions.create(**REQUEST)

    with pytest.raises(openai.RateLimitError) as raised:
        exceed_the_limit()
    assert raised.value.type == "rate_limit_error"
    assert "retry-after" in raised.value.response.headers


def test_a_wrong_key_raises_the_sdks_own_error(client):
    with pytest.raises(openai.AuthenticationError):
        client.with_options(api_key="bad").chat.completions.create(**REQUEST)
