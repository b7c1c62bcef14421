from blog.jobs import app
from django.core import mail
from django.test import TestCase

from trioqueue import testing


class Announcements(TestCase):
    def test_readers_hear_of_a_post_but_not_of_spam(self):
        self.client.post("/posts", {"text": "spam"})
        self.client.post("/posts", {"text": "hello"})
        testing.sync.drain(app)
        assert [message.body for message in mail.outbox] == ["hello"]
