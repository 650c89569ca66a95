import asyncio
import time

from corral.kube.rate_limit import TokenBucket

NEVER = 1e-6


async def test_a_burst_is_free_and_the_rest_wait_in_order():
    started = time.monotonic()
    bucket, order = TokenBucket(qps=200, burst=5), []

    async def take(number):
        await bucket.take()
        order.append(number)

    await asyncio.gather(*map(take, range(25)))
    assert order == list(range(25))
    assert time.monotonic() - started >= 20 / 200


async def test_a_new_rate_reaches_those_who_wait():
    bucket = TokenBucket(qps=NEVER, burst=1)
    assert bucket.try_take()
    async with asyncio.timeout(30), asyncio.TaskGroup() as group:
        cancelled, waiting = (group.create_task(bucket.take()) for _ in range(2))
        await asyncio.sleep(0)
        cancelled.cancel()
        bucket.set_rate(0, 0)
        assert not bucket.try_take()  # Nobody jumps the queue.
        await waiting
    assert all(bucket.try_take() for _ in range(100))


def test_a_lower_burst_applies_at_once():
    bucket = TokenBucket(qps=1000, burst=1000)
    bucket.set_rate(NEVER, 2)
    assert [bucket.try_take() for _ in range(3)] == [True, True, False]
