from django.test import TestCase, TransactionTestCase

from blog.jobs import app, count_words
from blog.models import Post
from trioqueue import testing


class InOneTransaction(TestCase):
    def test_a_post_is_counted(self):
        self.client.post("/posts", {"text": "one two three"})
        testing.sync.drain(app)
        assert Post.objects.get().words == 3

    def test_a_post_gets_a_job(self):
        id = self.client.post("/posts", {"text": "hello"}).json()["post"]
        assert testing.sync.inserted(app, count_words) == [count_words.args(id)]

    def test_spam_gets_none(self):
        assert self.client.post("/posts", {"text": "spam"}).status_code == 400
        assert testing.sync.inserted(app, count_words) == []


class WithRealCommits(TransactionTestCase):
    def test_a_post_is_counted(self):
        with testing.isolated(app):
            self.client.post("/posts", {"text": "one two three"})
            testing.sync.drain(app)
        assert Post.objects.get().words == 3
