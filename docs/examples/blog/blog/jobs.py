from blog.models import Post
from trioqueue.integrations.django import DjangoApp

app = DjangoApp()


@app.function
def count_words(post_id: int) -> None:
    post = Post.objects.get(id=post_id)
    post.words = len(post.text.split())
    post.save(update_fields=["words"])
