from trioqueue.integrations.django import DjangoApp

app = DjangoApp()
