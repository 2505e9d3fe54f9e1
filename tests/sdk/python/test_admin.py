"""The official SDK, unmodified, on the Admin API and before a spend cap."""

import anthropic
import pytest

MODEL = "claude-haiku-4-5"
REQUEST = {"model": MODEL, "max_tokens": 100, "messages": [{"role": "user", "content": "Hello"}]}


@pytest.fixture(params=["emulate", "serve"])
def connect(request, dripgate):
    """Returns clients of one server, which check every reply against the SDK's types."""
    config = f"""
        admin_key = "admin"
        upstreams.main = {{ url = "{dripgate("emulate", "--otpm", "9000000")}", key = "upstream" }}
        [orgs.acme]
        tier = "start"
        max_wait = "0s"
        workspaces.batch = {{ keys = ["batch"], monthly_spend_usd = 1 }}
        workspaces.chat = {{ keys = ["chat"], limits."{MODEL}".itpm = "10%" }}
    """
    url = dripgate(request.param, config=config)
    return lambda key, **options: anthropic.Anthropic(
        base_url=url, api_key=key, _strict_response_validation=True, **options
    )


def values(entry):
    return {limit.type: limit.value for limit in entry.limits}


def test_lists_the_organizations_limits(connect):
    organization = connect("admin").organization
    assert organization.retrieve().name == "acme"
    everything = list(organization.rate_limits.list())
    assert list(organization.rate_limits.list(limit=3)) == everything
    assert {entry.group.type for entry in everything} == {"model_group", "token_count"}

    (haiku,) = organization.rate_limits.list(model=MODEL)
    assert MODEL in haiku.models
    assert values(haiku)["input_tokens_per_minute_cache_aware"] == 2_000_000


def test_sets_and_clears_a_workspaces_limit(connect):
    organization = connect("admin").organization
    _, chat = organization.workspaces.list(limit=1)
    assert organization.workspaces.retrieve(chat.id).name == "chat"
    limits = organization.workspaces.rate_limits
    (haiku,) = limits.list(chat.id)
    assert values(haiku) == {"input_tokens_per_minute_cache_aware": 200_000}
    inherited = limits.list(chat.id, include_inherited=True, limit=5)
    sources = {limit.source.type for entry in inherited for limit in entry.limits}
    assert sources == {"workspace", "organization"}

    def set_rpm(value):
        change = {"type": "requests_per_minute", "value": value}
        return limits.update(haiku.rate_limit_id, workspace_id=chat.id, limits=[change])

    assert values(set_rpm(0))["requests_per_minute"] == 0
    with pytest.raises(anthropic.RateLimitError, match="workspace chat"):
        connect("chat").messages.create(**REQUEST)
    assert set_rpm(None) == haiku
    connect("chat").messages.create(**REQUEST, extra_headers={"dripgate-emulate": "hold=0s"})


def test_a_workspace_key_is_denied(connect):
    with pytest.raises(anthropic.PermissionDeniedError):
        connect("chat").organization.rate_limits.list()


def test_a_spent_cap_is_answered_in_one_attempt(connect):
    attempts = []
    counting = anthropic.DefaultHttpxClient(event_hooks={"request": [attempts.append]})
    client = connect("batch", http_client=counting)
    a_dollar = {"dripgate-emulate": "output_tokens=200000, hold=0s"}
    client.messages.create(**REQUEST, extra_headers=a_dollar)
    attempts.clear()
    with pytest.raises(anthropic.BadRequestError, match=r"access on \d{4}-\d\d-01 at 00:00 UTC"):
        client.messages.create(**REQUEST)
    assert len(attempts) == 1


def test_a_gateway_keeps_the_sdk_from_retrying_a_tiers_cap(dripgate):
    config = f"""
        upstreams.main.url = "{dripgate("emulate", "--otpm", "9000000")}"
        orgs.acme = {{ tier = "start", limits."*".otpm = 9_000_000 }}
        models.dear.price = {{ input = 1, cache_read = 1, output = 5_000_000 }}
    """
    attempts = []
    counting = anthropic.DefaultHttpxClient(event_hooks={"request": [attempts.append]})
    url = dripgate("serve", config=config)
    client = anthropic.Anthropic(base_url=url, api_key="any", http_client=counting)
    the_cap = {"dripgate-emulate": "output_tokens=100, hold=0s"}
    client.messages.create(**{**REQUEST, "model": "dear"}, extra_headers=the_cap)
    attempts.clear()
    with pytest.raises(anthropic.RateLimitError, match="enforced_spend_limit_reached"):
        client.messages.create(**REQUEST)
    assert len(attempts) == 1
