import pytest
from hypothesis import given, settings
from service import SendWelcome, Signup, app, redis, signups

from trioqueue import testing


class FakeRedis:
    def __init__(self):
        self.users = set()

    async def sadd(self, key, members):
        self.users.update(members)


@pytest.mark.trio
async def test_a_bad_address_is_not_retried():
    outcome = await testing.perform(app, SendWelcome("nobody"))
    assert outcome.state == "cancelled"


@pytest.mark.trio
@settings(max_examples=20, deadline=None, derandomize=True)
@given(testing.strategies.args(Signup))
async def test_any_signup_is_counted_and_welcomed(signup):
    fake = FakeRedis()
    with testing.override(app, resources={redis: fake}):
        async with testing.running(app):
            await signups.publish(signup)
            await testing.drain(app)
            assert await testing.inserted(app, SendWelcome) == [SendWelcome(signup.email)]
    assert fake.users == {signup.user_id}
