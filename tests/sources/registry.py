"""A schema registry on loopback, after Confluent's documented API, and messages from Confluent's own serializers."""

import json
import threading
import uuid
from base64 import b64encode
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qs, unquote, urlsplit

from confluent_kafka.schema_registry import SchemaRegistryClient
from confluent_kafka.serialization import SerializationContext

from tests.servers import HOST


class Registry:
    """It answers everything with `status` while that is set, and nothing while `is_awake` is clear."""

    def __init__(self, tls=None, login=None):
        self.schemas, self.subjects, self.asked, self.status = [], {}, [], None
        self.is_awake = threading.Event()
        self.is_awake.set()
        registry = self

        class Handler(BaseHTTPRequestHandler):
            def do_GET(self):
                registry.is_awake.wait()
                body = self.rfile.read(int(self.headers["Content-Length"] or 0))
                if login and self.headers["Authorization"] != f"Basic {b64encode(login.encode()).decode()}":
                    status, reply = 401, {"error_code": 401, "message": "Unauthorized"}
                elif registry.status:
                    status, reply = registry.status, "<html>"
                else:
                    reply = registry.answer(urlsplit(self.path), json.loads(body or "null"))
                    status, reply = (200, reply) if reply else (404, {"error_code": 40403, "message": "Not found"})
                    status = 404 if "error_code" in reply else status
                self.send_response(status)
                self.end_headers()
                self.wfile.write(json.dumps(reply).encode())

            do_POST = do_GET  # noqa: N815

            def log_message(self, *_):
                pass

        self._server = ThreadingHTTPServer((HOST, 0), Handler)
        if tls:
            self._server.socket = tls.wrap_socket(self._server.socket, server_side=True)
        self.url = f"http{'s' if tls else ''}://{HOST}:{self._server.server_port}"
        self.client = SchemaRegistryClient({"url": self.url})

    def answer(self, url, body):
        match list(map(unquote, url.path.split("/")[1:])):
            case ["subjects", subject, *_] if body:
                return self.register(subject, body)
            case ["subjects", subject, "versions", version]:
                found = self.subjects.get(subject, [None])[-1 if version == "latest" else int(version) - 1]
            case ["schemas", "ids", name] if int(name) >= 2**31:
                return {"error_code": 404, "message": "HTTP 404 Not Found"}
            case ["schemas", "ids" | "guids", name]:
                self.asked.append(name)
                found = next((each for each in self.schemas if name in (str(each["id"]), each["guid"])), None)
            case _:
                return None
        if found and found.get("schemaType") == "PROTOBUF" and parse_qs(url.query).get("format") != ["serialized"]:
            return found | {"schema": 'syntax = "proto3"; message AsText {}'}
        return found

    def register(self, subject, body):
        versions = self.subjects.setdefault(subject, [])
        if not (same := [each for each in versions if each["schema"] == body["schema"]]):
            ids = {"id": len(self.schemas) + 1, "guid": str(uuid.uuid4()), "version": len(versions) + 1}
            same = [{key: value for key, value in body.items() if value != "AVRO"} | ids | {"subject": subject}]
            self.schemas += same
            versions += same
        return same[0]

    def __enter__(self):
        threading.Thread(target=self._server.serve_forever, args=[0.02], daemon=True).start()
        return self

    def __exit__(self, *_):
        self.is_awake.set()
        self._server.shutdown()
        self._server.server_close()

    def avro(self, schema, field="value", **settings):
        from confluent_kafka.schema_registry.avro import AvroSerializer

        schema = json.dumps(schema) if isinstance(schema, dict | list) else schema
        return _bound(AvroSerializer(self.client, schema, conf=settings), field)

    def protobuf(self, kind):
        from confluent_kafka.schema_registry.protobuf import ProtobufSerializer

        return _bound(ProtobufSerializer(kind, self.client), "value")

    def json(self, schema):
        from confluent_kafka.schema_registry.json_schema import JSONSerializer

        return _bound(JSONSerializer(json.dumps(schema), self.client), "value")


def _bound(serializer, field):
    return lambda event, headers=None: serializer(event, SerializationContext("topic", field, headers))


def record(name, **fields):
    """An Avro record's schema."""
    return {"type": "record", "name": name, "fields": [{"name": key, "type": kind} for key, kind in fields.items()]}
