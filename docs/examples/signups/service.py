"""A trio service: a subscriber keeps a count of sign-ups in Redis, and queues a welcome.

Run it with `trioqueue run service:app`, with DATABASE_URL and REDIS_URL set.
"""

import os

import attrs
import coredis

import trioqueue


@attrs.frozen
class Signup:
    user_id: int
    email: str


@trioqueue.job("send_welcome", max_attempts=5, unique=trioqueue.Unique())
@attrs.frozen
class SendWelcome:
    to: str


app = trioqueue.App()
redis = app.resource(lambda: coredis.Redis.from_url(os.environ["REDIS_URL"]))
signups = app.topic("signups", Signup, key="user_id")


@signups.subscribe("count")
async def count(message: trioqueue.Message[Signup]) -> None:
    # A set, because a message may be delivered twice.
    await redis.value.sadd("users", [message.data.user_id])


@signups.subscribe("welcome")
async def welcome(message: trioqueue.Message[Signup]) -> None:
    async with app.transaction() as conn:
        await app.insert(SendWelcome(message.data.email), conn=conn)
        await message.complete(conn)


@app.handler(SendWelcome)
async def send_welcome(job: trioqueue.Job[SendWelcome]) -> None:
    if "@" not in job.args.to:
        raise trioqueue.CancelJob("not an address")
    print("welcome,", job.args.to)
