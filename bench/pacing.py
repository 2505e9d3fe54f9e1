"""Measures pacing in real time: the official SDK through `dripgate serve`, and the SDK alone.

A batch saturates `dripgate emulate`. The gateway is told no limits. Quota and 429s are read from
the emulator's request log, after the first minute. Everything runs on loopback.
"""

import argparse
import asyncio
import csv
import json
import math
import os
import random
import subprocess
import time
from collections import Counter
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from anthropic import APIError, AsyncAnthropic

WARM_UP = 60
CHATS_A_SECOND = 1.0
ESTIMATE_ERROR = 0.4
GATEWAY = """
upstreams.main = {{ url = "{url}", key = "made-up" }}
[orgs.acme.workspaces]
batch = {{ keys = ["batch"], priority = "low", max_wait = "4m" }}
chat = {{ keys = ["chat"], priority = "high" }}
"""
HEAD = """\
| Upstream | Client | Quota used | 429s per 100 served | Batch failed | Chat failed | Chat waits |
| --- | --- | ---: | ---: | ---: | ---: | --- |"""

Line = dict[str, Any]
Size = tuple[int, int]


@dataclass(frozen=True)
class Scenario:
    title: str
    limit: str
    figure: int
    streamed: bool = False
    with_chat: bool = False

    def emulator(self) -> str:
        scope = "" if self.limit == "max_concurrent" else 'limits."*".'
        return f'[orgs.provider]\ntier = "start"\n{scope}{self.limit} = {self.figure}'

    def minutes_of_quota(self, line: Line) -> float:
        """How much of the binding limit a served request took."""
        cost: float = {
            "rpm": 1,
            "itpm": line["usage"]["input_tokens"],
            "otpm": line["usage"]["output_tokens"],
            "max_concurrent": line["duration_ms"] / 60_000,
        }[self.limit]
        return cost / self.figure


SCENARIOS = {
    "itpm": Scenario("300,000 ITPM", "itpm", 300_000),
    "otpm": Scenario("50,000 OTPM", "otpm", 50_000),
    "otpm-streamed": Scenario("50,000 OTPM, streamed", "otpm", 50_000, streamed=True),
    "rpm": Scenario("240 RPM", "rpm", 240),
    "chat-itpm": Scenario("300,000 ITPM, with chat", "itpm", 300_000, with_chat=True),
    "chat-cap": Scenario("25 in flight, with chat", "max_concurrent", 25, with_chat=True),
}


class Load:
    """Batch workers that call back to back, and chats that arrive at random."""

    def __init__(self, scenario: Scenario, sizes: list[Size], until: float) -> None:
        self.scenario, self.sizes, self.until = scenario, sizes, until
        self.random = random.Random(0)
        self.calls: Counter[str] = Counter()
        self.failures: Counter[str] = Counter()

    async def run(self, url: str, keys: tuple[str, str], workers: int) -> None:
        batch, chat = (AsyncAnthropic(base_url=url, api_key=key) for key in keys)
        async with batch, chat, asyncio.TaskGroup() as tasks:
            for _ in range(workers):
                tasks.create_task(self.work(batch))
            while self.scenario.with_chat and time.time() < self.until:
                tasks.create_task(self.call(chat, "chat", streamed=True))
                await asyncio.sleep(self.random.expovariate(CHATS_A_SECOND))

    async def work(self, client: AsyncAnthropic) -> None:
        while time.time() < self.until:
            await self.call(client, "batch", self.scenario.streamed)

    async def call(self, client: AsyncAnthropic, kind: str, streamed: bool) -> None:
        prompt, output = self.random.choice(self.sizes)
        # The gateway sees only the text, in which a word is about a token.
        words = math.ceil(prompt * self.random.uniform(1 - ESTIMATE_ERROR, 1 + ESTIMATE_ERROR))
        request: dict[str, Any] = {
            "model": "claude-haiku-4-5",
            "max_tokens": 1024,
            "messages": [{"role": "user", "content": "words " * words}],
            "extra_headers": {"dripgate-emulate": f"input_tokens={prompt}, output_tokens={output}"},
        }
        self.calls[kind] += 1
        try:
            if streamed:
                async with client.messages.stream(**request) as stream:
                    await stream.until_done()
            else:
                await client.messages.create(**request)
        except APIError:
            self.failures[kind] += 1

    def failed(self, kind: str) -> str:
        return f"{self.failures[kind]:,} of {self.calls[kind]:,}" if self.calls[kind] else ""


@contextmanager
def server(binary: Path, command: str, config: str, log: list[Line]) -> Iterator[str]:
    """Yields the server's URL. Once it has stopped, `log` holds its request log."""
    with TemporaryDirectory() as folder:
        Path(folder, "config.toml").write_text(f'request_log = "log.jsonl"\n{config}')
        ports = ["--listen", "127.0.0.1:0", "--status-listen", "127.0.0.1:0"]
        args = [str(binary.resolve()), command, "--config", "config.toml", *ports]
        pipe = subprocess.PIPE
        with subprocess.Popen(args, cwd=folder, env={}, stdout=pipe, stderr=pipe) as process:
            try:
                ready = process.stdout.readline().decode() if process.stdout else ""
                if not ready:
                    raise SystemExit(process.communicate()[1].decode())
                yield ready.split()[2]
            finally:
                process.terminate()
        log.extend(map(json.loads, Path(folder, "log.jsonl").read_text().splitlines()))


def within(log: list[Line], start: float, end: float) -> list[Line]:
    return [line for line in log if start <= datetime.fromisoformat(line["time"]).timestamp() < end]


def chat_waits(log: list[Line]) -> str:
    waits = sorted(line["waited_ms"] for line in log if line["workspace"] == "chat")
    if not waits:
        return ""
    return ", ".join(f"p{p} {waits[math.ceil(len(waits) * p / 100) - 1]:,} ms" for p in (95, 99))


def measure(args: argparse.Namespace, sizes: list[Size], scenario: Scenario, client: str) -> str:
    """Runs one scenario, and returns its row of the table."""
    upstream_log: list[Line] = []
    gateway_log: list[Line] = []
    with ExitStack() as stack:
        url = stack.enter_context(server(args.binary, "emulate", scenario.emulator(), upstream_log))
        keys = ("made-up", "made-up")
        if client == "dripgate":
            gateway = server(args.binary, "serve", GATEWAY.format(url=url), gateway_log)
            url, keys = stack.enter_context(gateway), ("batch", "chat")
        start = time.time() + WARM_UP
        load = Load(scenario, sizes, until=start + args.minutes * 60)
        asyncio.run(load.run(url, keys, args.workers))

    lines = within(upstream_log, start, load.until)
    served = [line for line in lines if line["status"] == 200]
    used = sum(map(scenario.minutes_of_quota, served)) / args.minutes
    refused = 100 * sum(line["status"] == 429 for line in lines) / max(len(served), 1)
    waits = chat_waits(within(gateway_log, start, load.until))
    cells = [scenario.title, client, f"{used:.1%}", f"{refused:,.1f}"]
    return f"| {' | '.join([*cells, load.failed('batch'), load.failed('chat'), waits])} |"


def read_sizes(path: str) -> list[Size]:
    try:
        with open(path, newline="", encoding="utf-8-sig") as file:
            rows = csv.DictReader(file)
            return [(int(row["ContextTokens"]), int(row["GeneratedTokens"])) for row in rows]
    except (OSError, KeyError, ValueError) as error:
        raise argparse.ArgumentTypeError(f"{path} is no Azure trace: {error!r}") from error


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("trace", type=read_sizes, help="an Azure LLM inference trace (CSV)")
    parser.add_argument("--binary", type=Path, default=Path("target/debug/dripgate"))
    parser.add_argument("--scenario", choices=SCENARIOS, nargs="+", default=list(SCENARIOS))
    parser.add_argument("--client", choices=["sdk", "dripgate"], help="only this one")
    parser.add_argument("--minutes", type=float, default=3, help="measured, after the first")
    parser.add_argument("--workers", type=int, default=50, help="of the batch")
    parser.add_argument("--jobs", type=int, default=2, help="runs at a time")
    args = parser.parse_args()
    # The SDK must not find this machine's credentials or proxies.
    os.environ.clear()

    clients = [args.client] if args.client else ["sdk", "dripgate"]
    runs = [(SCENARIOS[name], client) for name in args.scenario for client in clients]
    print(HEAD, flush=True)
    with ProcessPoolExecutor(args.jobs) as pool:
        for row in [pool.submit(measure, args, args.trace, *run) for run in runs]:
            print(row.result(), flush=True)


if __name__ == "__main__":
    main()
