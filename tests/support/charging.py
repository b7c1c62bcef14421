"""Functions that describe their customer to Sentry, and then fail. A child can import them."""

import asyncio
import json
import os
import time

import sentry_sdk
import trio

import trioqueue
from support.apps import PATIENCE
from support.sentry import Keeping, init


def describe(customer):
    if not sentry_sdk.is_initialized():  # in a child, where importing the app would do this
        init(Keeping())
    sentry_sdk.set_user({"id": customer})
    sentry_sdk.set_tag(f"customer{customer}", "yes")
    sentry_sdk.set_extra("unpicklable", lambda: None)
    sentry_sdk.add_breadcrumb(message=f"found {customer}")
    sentry_sdk.set_context("handler", {"trace": sentry_sdk.get_traceparent()})


async def on_trio(customer: int, card: str, hangs: bool = False):
    describe(customer)
    await trio.sleep(PATIENCE if hangs else 0.01)
    raise Declined("no funds", "", 0)


async def on_asyncio(customer: int, card: str, hangs: bool = False):
    describe(customer)
    await asyncio.sleep(PATIENCE if hangs else 0.01)
    raise Declined("no funds", "", 0)


def blocking(customer: int, card: str, hangs: bool = False):
    describe(customer)
    time.sleep(0.01)
    while hangs:
        time.sleep(0.01)
        trioqueue.current_job().check_cancelled()
    raise Declined("no funds", "", 0)


def dying(card: str):
    os._exit(3)


class Declined(json.JSONDecodeError):
    """Pickle leaves out the attributes of such an error."""
