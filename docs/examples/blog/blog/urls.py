from django.core.exceptions import BadRequest
from django.db import transaction
from django.http import HttpRequest, JsonResponse
from django.urls import path

from blog.jobs import app, count_words
from blog.models import Post


@transaction.atomic
def write(request: HttpRequest) -> JsonResponse:
    post = Post.objects.create(text=request.POST["text"])
    job = count_words.sync.insert(post.id)  # joins the atomic block
    if "spam" in post.text:
        raise BadRequest("no spam")  # no post, and no job
    return JsonResponse({"post": post.id, "job": job.id})


def progress(request: HttpRequest, id: int) -> JsonResponse:
    return JsonResponse({"state": app.sync.jobs.get(id).state})


urlpatterns = [path("posts", write), path("jobs/<int:id>", progress)]
