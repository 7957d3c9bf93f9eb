"""Stand-ins for two cloud logins: an OAuth token endpoint, and the IAM check of Amazon MSK before a test broker."""

import json
import socket
import socketserver
import ssl
import struct
import threading
import time
from base64 import b64encode, urlsafe_b64encode
from contextlib import suppress
from http.server import BaseHTTPRequestHandler
from urllib.parse import parse_qsl

from botocore.auth import SigV4QueryAuth
from botocore.awsrequest import AWSRequest
from botocore.credentials import Credentials

from tests.servers import HOST

HANDSHAKE, VERSIONS, AUTHENTICATE = 17, 18, 36
AUTHENTICATION_FAILED = 58
CLIENT = {"client_id": "monitor", "client_secret": "s3cr3t:+"}
AWS = {"AWS_ACCESS_KEY_ID": "test-key", "AWS_SECRET_ACCESS_KEY": "s3cr3t", "AWS_DEFAULT_REGION": "eu-west-1"}


class StandIn(socketserver.ThreadingTCPServer):
    daemon_threads = True

    def __init__(self, handler):
        super().__init__((HOST, 0), handler)
        self.address = f"{HOST}:{self.server_address[1]}"
        threading.Thread(target=self.serve_forever, args=[0.02], daemon=True).start()

    def server_close(self):
        self.shutdown()
        super().server_close()


def token(subject, lifetime):
    """A JSON Web Token with no signature."""
    parts = [{"alg": "none"}, {"sub": subject, "exp": time.time() + lifetime}]
    return "".join(urlsafe_b64encode(json.dumps(part).encode()).decode().rstrip("=") + "." for part in parts)


class TokenRequest(BaseHTTPRequestHandler):
    def do_POST(self):
        server = self.server
        server.forms.append(dict(parse_qsl(self.rfile.read(int(self.headers["Content-Length"])).decode())))
        is_known = self.headers["Authorization"] == "Basic " + b64encode(b"monitor:s3cr3t%3A%2B").decode()
        self.send_response(200 if is_known else 401)
        self.end_headers()
        grant = {"access_token": token(server.subject, server.lifetime), "expires_in": server.lifetime}
        self.wfile.write(json.dumps(grant if is_known else {"error": "invalid_client"}).encode())

    def log_message(self, *_):
        pass


class TokenServer(StandIn):
    """The client credentials grant of RFC 6749."""

    def __init__(self, subject, lifetime):
        super().__init__(TokenRequest)
        self.subject, self.lifetime, self.forms, self.url = subject, lifetime, [], f"http://{self.address}/token"


def is_signed(login):
    """By AWS's own code for Signature Version 4."""
    names = ("Action", "X-Amz-Algorithm", "X-Amz-Credential", "X-Amz-Date", "X-Amz-Expires", "X-Amz-SignedHeaders")
    request = AWSRequest("GET", f"https://{HOST}/", params={name: login[name.lower()] for name in names})
    request.context["timestamp"] = login["x-amz-date"]
    key, secret, region = AWS.values()
    signer = SigV4QueryAuth(Credentials(key, secret), "kafka-cluster", region)
    signature = signer.signature(signer.string_to_sign(request, signer.canonical_request(request)), request)
    return (login["action"], login["x-amz-signature"]) == ("kafka-cluster:Connect", signature)


def receive(stream):
    if len(length := stream.read(4)) < 4:
        raise ConnectionError
    return stream.read(int.from_bytes(length))


def send(stream, frame):
    stream.write(len(frame).to_bytes(4) + frame)
    stream.flush()


class MskSession(socketserver.BaseRequestHandler):
    def handle(self):
        front = self.server
        with suppress(OSError), socket.create_connection((HOST, front.broker_port)) as upstream:
            secured = front.context.wrap_socket(self.request, server_side=True)
            with secured, secured.makefile("rwb") as self.client, upstream.makefile("rwb") as self.broker:
                if self.authenticate():
                    while True:
                        self.forward(receive(self.client))

    def forward(self, request):
        send(self.broker, request)
        reply = receive(self.broker)
        # The broker names itself in its replies, which would lead the client around the front.
        ports = (self.server.broker_port, self.server.server_address[1])
        send(self.client, reply.replace(*(HOST.encode() + port.to_bytes(4) for port in ports)))

    def expect(self, wanted):
        """The next request's id and body, after any ApiVersions."""
        while (key := int.from_bytes((request := receive(self.client))[:2])) == VERSIONS:
            self.forward(request)
        if key != wanted:
            raise ConnectionError
        return request[4:8], request[10 + int.from_bytes(request[8:10]) :]

    def authenticate(self):
        request_id, _ = self.expect(HANDSHAKE)
        send(self.client, request_id + struct.pack(">hih", 0, 1, 11) + b"AWS_MSK_IAM")
        # Version 2, in which a length is written plus one, and the header and the body each end with a zero.
        request_id, body = self.expect(AUTHENTICATE)
        is_right, answer = is_signed(json.loads(body[3:-1])), b'{"version": "2020_10_22"}'
        status = struct.pack(">xhxB", 0 if is_right else AUTHENTICATION_FAILED, len(answer) + 1)
        send(self.client, request_id + status + answer + struct.pack(">qx", 0))
        return is_right


class MskFront(StandIn):
    def __init__(self, broker, tls):
        self.broker_port, self.context = broker.port, ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
        self.context.load_cert_chain(tls["certificate"], tls["key"])
        super().__init__(MskSession)
