from blog.models import Post
from django.core.mail import send_mail
from django.db.models.signals import post_save
from django.dispatch import receiver
from django.tasks import task

import trioqueue


@task(queue_name="mail", max_attempts=5, retry_on=(OSError,), retry=trioqueue.backoff(30))
def announce(post_id: int) -> int:
    post = Post.objects.get(id=post_id)
    return send_mail("A new post", post.text, "blog@example.com", ["readers@example.com"])


@receiver(post_save, sender=Post)
def on_save(instance: Post, created: bool, **_: object) -> None:
    if created:
        announce.enqueue(instance.id)  # commits with the post, or not at all
