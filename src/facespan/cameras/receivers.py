"""Delivery of one event to a webhook or an MQTT broker. `send_event` raises unless it arrived."""

import base64
import logging
import ssl
import string
from concurrent.futures import Future
from contextlib import closing
from dataclasses import asdict
from http.client import HTTPConnection, HTTPSConnection
from urllib.parse import quote, unquote, unquote_to_bytes, urlsplit

from paho.mqtt.client import Client
from paho.mqtt.enums import CallbackAPIVersion
from paho.mqtt.reasoncodes import ReasonCode

from facespan.errors import FacespanError
from facespan.media.video.tls import create_ca_bundle
from facespan.output.row_formats import format_row
from facespan.records import CameraEvent

_logger = logging.getLogger(__name__)

_TIMEOUT_SECONDS = 10.0
_REJECTED_BODY_STATUSES = 400, 413, 422  # a retry would block all later events


class Receiver:
    """A destination of events. `key` identifies it in the gallery, and has no credentials."""

    def __init__(self, url: str) -> None:
        self._url = parts = urlsplit(url)
        self._host, self._tls_context = parts.hostname or "", None
        self.key = f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}"
        if parts.scheme.endswith("s"):
            with create_ca_bundle() as ca_bundle:
                self._tls_context = ssl.create_default_context(cafile=ca_bundle)

    def send_event(self, event: CameraEvent) -> None:
        """Send `event`, and wait for its acknowledgement."""
        raise NotImplementedError

    def close(self) -> None:
        """Close any connection. The next event opens another."""


class WebhookReceiver(Receiver):
    """Posts JSON. Unlike urllib, it follows no redirect, which would forward the password."""

    def send_event(self, event: CameraEvent) -> None:
        url, headers = self._url, {"Content-Type": "application/json"}
        if url.username is not None:
            credentials = unquote_to_bytes(f"{url.username}:{url.password or ''}")
            headers["Authorization"] = f"Basic {base64.b64encode(credentials).decode()}"
        host = self.key.partition("://")[2]
        connection = (
            HTTPSConnection(host, timeout=_TIMEOUT_SECONDS, context=self._tls_context)
            if self._tls_context
            else HTTPConnection(host, timeout=_TIMEOUT_SECONDS)
        )
        target = quote((url.path or "/") + (url.query and f"?{url.query}"), string.punctuation)
        with closing(connection):
            connection.request("POST", target, encode_event(event).encode(), headers)
            status = connection.getresponse().status
        if status in _REJECTED_BODY_STATUSES:
            _logger.warning("webhook: event %d was rejected with HTTP %d", event.id, status)
        elif status >= 300:
            raise FacespanError(f"the response has HTTP status {status}")


class MqttReceiver(Receiver):
    """Publishes with QoS 1 to the topic PREFIX/CAMERA/TYPE."""

    _client: Client | None = None

    def send_event(self, event: CameraEvent) -> None:
        if not (self._client and self._client.is_connected()):
            self.close()
            self._client = self._connect_client()
        prefix = unquote(self._url.path).strip("/") or "facespan"
        topic = f"{prefix}/{event.camera}/{event.type}"
        message = self._client.publish(topic, encode_event(event), qos=1)
        message.wait_for_publish(_TIMEOUT_SECONDS)
        if not message.is_published():
            raise FacespanError(f"the broker sent no acknowledgement in {_TIMEOUT_SECONDS:g} s")

    def close(self) -> None:
        if client := self._client:
            self._client = None
            client.disconnect()
            client.loop_stop()

    def _connect_client(self) -> Client:
        url, response = self._url, Future[ReasonCode]()
        client = self._client = Client(CallbackAPIVersion.VERSION2, reconnect_on_failure=False)
        client.on_connect = lambda _client, _data, _flags, reason, _: response.set_result(reason)
        if url.username is not None:
            client.username_pw_set(unquote(url.username), url.password and unquote(url.password))
        if self._tls_context:
            client.tls_set_context(self._tls_context)
        client.connect(self._host, url.port or (8883 if self._tls_context else 1883))
        client.loop_start()
        if (reason := response.result(_TIMEOUT_SECONDS)).is_failure:
            raise FacespanError(f"the broker refused the connection: {reason}")
        return client


RECEIVER_TYPES: dict[str, type[Receiver]] = {"webhook": WebhookReceiver, "mqtt": MqttReceiver}


def encode_event(event: CameraEvent) -> str:
    return format_row(asdict(event), "jsonl").rstrip()
