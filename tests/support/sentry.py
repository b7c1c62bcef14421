"""A Sentry transport that sends nothing."""

import sentry_sdk


class Keeping(sentry_sdk.Transport):
    def __init__(self):
        super().__init__()
        self.events, self.spans, self.raw = [], [], b""

    def capture_envelope(self, envelope):
        self.raw += envelope.serialize()
        for item in envelope.items:
            if item.type == "event":
                self.events.append(item.payload.json)
            elif item.type == "span":
                self.spans += item.payload.json["items"]


def init(transport, **options):
    # The default integrations would patch the whole process, for every later test.
    return sentry_sdk.init(
        transport=transport, default_integrations=False, auto_session_tracking=False, **options
    )
