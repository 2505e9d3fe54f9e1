"""The official SDK, unmodified, before the emulator and before the gateway."""

import anthropic
import pytest

REQUEST = {
    "model": "claude-haiku-4-5",
    "max_tokens": 100,
    "messages": [{"role": "user", "content": "Hello"}],
}
AT_ONCE = {"dripgate-emulate": "output_tokens=40, hold=0s"}


@pytest.fixture(params=["emulate", "serve"])
def connect(request, dripgate):
    """Returns a client of a server that has `limits`."""

    def connect(limits="rpm = 1_000", key="good", **options):
        config = f"""
            upstreams.main = {{ url = "{dripgate("emulate")}", key = "upstream" }}
            [orgs.acme]
            max_wait = "0s"
            limits."*" = {{ {limits} }}
            workspaces.app.keys = ["good"]
        """
        url = dripgate(request.param, config=config)
        return anthropic.Anthropic(base_url=url, api_key=key, default_headers=AT_ONCE, **options)

    return connect


def whole(client):
    return client.messages.create(**REQUEST)


def streamed(client):
    with client.messages.stream(**REQUEST) as stream:
        return stream.get_final_message()


either_way = pytest.mark.parametrize("ask", [whole, streamed])


@either_way
def test_it_gets_an_answer(connect, ask):
    message = ask(connect())
    assert message.content[0].text.startswith("This answer is made up")
    assert (message.usage.output_tokens, message.stop_reason) == (40, "end_turn")


@either_way
def test_it_raises_its_own_rate_limit_error(connect, ask):
    client = connect("rpm = 0", max_retries=0)
    with pytest.raises(anthropic.RateLimitError, match="0 requests per minute") as raised:
        ask(client)
    assert raised.value.request_id == raised.value.body["request_id"]


@either_way
def test_one_retry_at_the_stated_time_succeeds(connect, ask):
    """The wait is up to 2 s, and the SDK's own backoff would be at most 0.5 s."""
    statuses = []
    hooks = {"response": [lambda response: statuses.append(response.status_code)]}
    http_client = anthropic.DefaultHttpxClient(event_hooks=hooks)
    client = connect('rpm = 30, burst = "2s"', max_retries=1, http_client=http_client)
    while 429 not in statuses and len(statuses) < 20:
        ask(client)
    assert statuses[-2:] == [429, 200]


def test_a_wrong_key_is_an_authentication_error(connect):
    with pytest.raises(anthropic.AuthenticationError):
        whole(connect(key="wrong"))


def test_it_counts_tokens_and_pages_through_the_models(connect):
    client = connect()
    count = client.messages.count_tokens(model=REQUEST["model"], messages=REQUEST["messages"])
    assert count.input_tokens == whole(client).usage.input_tokens

    ids = [model.id for model in client.models.list(limit=5)]
    assert len(ids) == len(set(ids)) > 5
    assert client.models.retrieve(ids[0]).id == ids[0]


def test_an_overload_in_mid_stream_is_raised(connect):
    fault = {"dripgate-emulate": "fault=overloaded_mid_stream, hold=0s"}
    with pytest.raises(anthropic.APIStatusError, match="overloaded_error"):
        streamed(connect().with_options(default_headers=fault))


def test_the_gateway_absorbs_a_limit_that_would_fail_the_sdk(dripgate):
    provider = dripgate("emulate", config='orgs.acme.limits."*" = { rpm = 60, burst = "1s" }')
    url = dripgate("serve", "--upstream", provider)
    client = anthropic.Anthropic(base_url=url, api_key="k", default_headers=AT_ONCE, max_retries=0)
    assert [whole(client).stop_reason for _ in range(3)] == ["end_turn"] * 3


def test_the_list_of_models_passes_strict_validation(connect):
    models = connect(_strict_response_validation=True).models.list()
    assert "claude-opus-5" in [model.id for model in models]
