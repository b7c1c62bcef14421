from django.db import models


class Post(models.Model):
    text = models.TextField()
    words = models.IntegerField(null=True)
