"""The HTTP client that all senders share: TLS and proxies."""

import base64
import select
import socket
import ssl
import threading
from socketserver import StreamRequestHandler, ThreadingTCPServer
from urllib.parse import urlsplit

import pytest

from streamdetect.destinations.sender import SendError
from streamdetect.destinations.webhook import Webhook
from streamdetect.errors import ConfigError
from tests.destinations.sending import configured
from tests.servers import HOST, Receiver
from tests.sources.certificates import certificates


class Forward(StreamRequestHandler):
    """Tunnels a CONNECT and passes on any other request, to a port on loopback."""

    rbufsize = 0

    def handle(self):
        head = b"".join(iter(self.rfile.readline, b"\r\n"))
        self.server.requests.append(head.decode())
        method, target = head.decode().split()[:2]
        with socket.create_connection((HOST, urlsplit(f"//{target.removeprefix('http://')}").port)) as far:
            if method == "CONNECT":
                self.wfile.write(b"HTTP/1.1 200 OK\r\n\r\n")
            else:
                far.sendall(head + b"\r\n")
            other = {far: self.request, self.request: far}
            while (ready := select.select(other, [], [], 5)[0]) and (data := ready[0].recv(1 << 16)):
                other[ready[0]].sendall(data)


@pytest.fixture
def proxy():
    with ThreadingTCPServer((HOST, 0), Forward) as server:
        server.requests, server.daemon_threads, server.address = [], True, f"{HOST}:{server.server_address[1]}"
        threading.Thread(target=server.serve_forever, args=[0.02], daemon=True).start()
        yield server
        server.shutdown()


@pytest.fixture
def secure(tmp_path):
    """A receiver that demands a client certificate."""
    files = certificates(tmp_path)
    context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH, cafile=files["ca"])
    context.load_cert_chain(files["certificate"], files["key"])
    context.verify_mode = ssl.CERT_REQUIRED
    with Receiver(context) as server:
        server.files = files
        yield server


def post(url, **settings):
    [destination] = configured({"webhook": url, **settings})
    Webhook(url, destination).request("POST", {"n": 1})


def test_tls_names_the_authority_and_the_client_certificate(secure):
    with pytest.raises(SendError, match="TLS failed"):
        post(secure.url)
    with pytest.raises(SendError):
        post(secure.url, tls={"ca": secure.files["ca"]})
    post(secure.url, tls=secure.files)
    assert secure.bodies == [{"n": 1}]


def test_tls_is_refused_where_it_would_do_nothing(receiver):
    for destination in ({"webhook": receiver.url}, {"stdout": True}):
        with pytest.raises(ConfigError, match="`tls`"):
            configured(destination | {"tls": True})


def test_https_is_tunnelled_through_the_proxy_with_its_login(secure, proxy, monkeypatch):
    monkeypatch.setenv("HTTPS_PROXY", f"http://me:hunter%402@{proxy.address}")
    post(secure.url, tls=secure.files)
    [request] = proxy.requests
    assert request.startswith("CONNECT")
    assert base64.b64encode(b"me:hunter@2").decode() in request
    assert [headers["Proxy-Authorization"] for headers in secure.headers] == [None]


@pytest.mark.parametrize(("exempt", "proxied"), [("other", 1), (f"other, {HOST}", 0), ("127.0.0.0/8", 0), ("*", 0)])
def test_no_proxy_exempts_hosts_and_networks(receiver, proxy, monkeypatch, exempt, proxied):
    monkeypatch.setenv("http_proxy", proxy.address)
    monkeypatch.setenv("NO_PROXY", exempt)
    post(receiver.url)
    assert (len(proxy.requests), receiver.bodies) == (proxied, [{"n": 1}])


def test_a_bad_proxy_is_named_without_its_password(secure, dead_address, monkeypatch):
    for scheme, error in (("http", SendError), ("socks5", ConfigError)):
        monkeypatch.setenv("HTTPS_PROXY", f"{scheme}://me:hunter2@{dead_address}")
        with pytest.raises(error, match="HTTPS_PROXY") as raised:
            post(secure.url)
        assert "hunter2" not in str(raised.value)
