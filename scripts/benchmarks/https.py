"""The stand-in provider as real ones are reached: over TLS, through an nginx that offers HTTP/2 and HTTP/1.1."""

import json
import os
import socket
import ssl
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path
from urllib.request import urlopen

import certifi

HERE = Path(__file__).parent
sys.path.append(str(HERE.parents[1]))
from tests.support.ports import free_port  # noqa: E402
from tests.support.processes import wait_until  # noqa: E402
from tests.support.tls import NGINX, make_certificate  # noqa: E402

CONFIGURATION = """
daemon off;
master_process off;
pid {folder}/pid;
events {{ worker_connections 8000; }}
http {{
    access_log off;
    client_body_temp_path {folder}/temp;
    proxy_temp_path {folder}/temp;
    fastcgi_temp_path {folder}/temp;
    uwsgi_temp_path {folder}/temp;
    scgi_temp_path {folder}/temp;
    client_max_body_size 8m;
    client_body_buffer_size 1m;
    upstream provider {{
        server 127.0.0.1:{provider_port};
        keepalive 256;
    }}
    server {{
        listen 127.0.0.1:{port} ssl http2 backlog=4096;
        ssl_protocols TLSv1.2 TLSv1.3;
        ssl_certificate {certificate};
        ssl_certificate_key {key};
        location / {{
            proxy_pass http://provider;
            proxy_http_version 1.1;
            proxy_set_header Connection "";
            proxy_buffering off;
        }}
    }}
}}
"""


@contextmanager
def provider(folder):
    """Starts the provider, and gives the environment that leads every client to it."""
    if not NGINX:
        sys.exit("The benchmarks reach their provider through nginx. Install it.")
    certificate, key = make_certificate(folder)
    port = free_port()
    with _running([sys.executable, HERE / "provider.py"], stdout=subprocess.PIPE) as stand_in:
        provider_port = int(stand_in.stdout.readline())
        configuration = folder / "nginx.conf"
        configuration.write_text(
            CONFIGURATION.format(
                folder=folder, port=port, provider_port=provider_port, certificate=certificate, key=key
            )
        )
        with _running([NGINX, "-c", configuration, "-e", "stderr"]):
            wait_until(lambda: _is_listening(port))
            yield _environment(f"https://127.0.0.1:{port}", _trust_store(folder, certificate))


def request_sizes(environment):
    """The size of each request that the provider has had since the last time that this was asked."""
    context = ssl.create_default_context(cafile=environment["SSL_CERT_FILE"])
    with urlopen(f"{environment['OPENAI_BASE_URL']}/sizes", context=context) as response:
        return json.load(response)


def _trust_store(folder, certificate):
    """The machine's certificates and the provider's, so that a client has as many to read as it really would."""
    system = Path(ssl.get_default_verify_paths().cafile or certifi.where())
    store = folder / "trusted.pem"
    store.write_bytes(system.read_bytes() + b"\n" + certificate.read_bytes())
    return store


def _environment(url, trust_store):
    urls = {"OPENAI_BASE_URL": f"{url}/v1", "MOONSHOT_API_BASE": f"{url}/v1", "ANTHROPIC_BASE_URL": url}
    keys = dict.fromkeys(["OPENAI_API_KEY", "MOONSHOT_API_KEY", "ANTHROPIC_API_KEY"], "not-a-real-key")
    return os.environ | urls | keys | {"SSL_CERT_FILE": str(trust_store)}


@contextmanager
def _running(command, **options):
    with subprocess.Popen(command, **options) as process:
        try:
            yield process
        finally:
            process.terminate()


def _is_listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0
