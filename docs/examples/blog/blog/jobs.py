from dataclasses import dataclass

from django.db import connection, transaction

import trioqueue
from blog.models import Post
from trioqueue.integrations.django import DjangoApp

app = DjangoApp()


@trioqueue.job("count_words")
@dataclass(frozen=True)
class CountWords:
    post_id: int


@app.handler(CountWords)
def count_words(job: trioqueue.Job[CountWords]) -> None:
    with transaction.atomic():
        post = Post.objects.get(id=job.args.post_id)
        post.words = len(post.text.split())
        post.save()
        job.sync.complete(connection)
