"""HTTPS on loopback: a certificate, and nginx in front of a server, as real providers are reached."""

import shutil
import signal
import socket
import subprocess

from tests.support.ports import free_port
from tests.support.processes import wait_until

NGINX = shutil.which("nginx") or shutil.which("nginx", path="/usr/sbin")


def make_certificate(folder):
    """The files of a new self-signed certificate for 127.0.0.1 and 127.0.0.2, and of its key."""
    certificate, key = folder / "certificate.pem", folder / "key.pem"
    command = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=test"
    options = ["-addext", "subjectAltName=IP:127.0.0.1,IP:127.0.0.2", "-keyout", key, "-out", certificate]
    subprocess.run([*command.split(), *options], check=True, capture_output=True)
    return certificate, key


class Nginx:
    """Serves `upstream` over TLS, and tells it each request's protocol and connection in `X-Protocol` and `X-Line`."""

    def __init__(self, folder, upstream, *, http2):
        self.port = free_port()
        self.url = f"https://127.0.0.1:{self.port}"
        self.certificate, key = make_certificate(folder)
        self._log = folder / "error.log"
        kinds = ("client_body", "proxy", "fastcgi", "uwsgi", "scgi")
        (folder / "nginx.conf").write_text(f"""
            daemon off;
            pid {folder}/pid;
            error_log {self._log} notice;
            events {{ worker_connections 1024; }}
            http {{
                access_log off;
                {" ".join(f"{kind}_temp_path {folder}/temp;" for kind in kinds)}
                client_max_body_size 8m;
                client_body_buffer_size 8m;
                server {{
                    listen 127.0.0.1:{self.port} ssl {"http2" if http2 else ""};
                    ssl_certificate {self.certificate};
                    ssl_certificate_key {key};
                    location / {{
                        proxy_pass {upstream};
                        proxy_http_version 1.1;
                        proxy_buffering off;
                        proxy_set_header X-Protocol $server_protocol;
                        proxy_set_header X-Line $connection;
                    }}
                }}
            }}
        """)
        self._process = subprocess.Popen([NGINX, "-c", folder / "nginx.conf", "-e", self._log])
        wait_until(self._is_listening)

    def reload(self):
        """Starts a new worker, and waits until the old one is only finishing its requests."""
        self._process.send_signal(signal.SIGHUP)
        wait_until(lambda: "gracefully shutting down" in self._log.read_text())

    def close(self):
        self._process.terminate()
        self._process.wait()

    def _is_listening(self):
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", self.port)) == 0
