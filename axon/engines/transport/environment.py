"""What the environment says about a connection: its proxy, and the certificates to trust."""

import os
import ssl  # asyncio has imported it already.

from axon.core.settings import LOOPBACK


def find_proxy(scheme: str, host: str) -> str:
    """The address of the proxy for a server, or "" for none. Loopback is always reached directly."""
    if host.strip("[]").lower() in LOOPBACK:
        return ""
    return _variable(f"{scheme}_proxy") or _variable("all_proxy")


def proxy_exemptions(port: str) -> str:
    """`no_proxy`, as libcurl is to read it for a server on `port`. libcurl itself knows no `host:port`."""
    entries = _variable("no_proxy").replace(",", " ").split()
    if "*" in entries:
        return "*"
    hosts = []
    for entry in entries:
        is_bare_ipv6 = entry.count(":") > 1 and not entry.startswith("[")
        host = entry if is_bare_ipv6 else entry.removesuffix(f":{port}")
        hosts.append(host.strip("[]"))
    return ",".join(hosts)


def trusted_certificates() -> tuple[str | None, str | None]:
    """The file and the folder of trusted certificates.

    They are Python's own, which `SSL_CERT_FILE` and `SSL_CERT_DIR` replace. If it has no file, certifi's is used.
    """
    paths = ssl.get_default_verify_paths()
    if paths.cafile or os.environ.get("SSL_CERT_FILE") or os.environ.get("SSL_CERT_DIR"):
        return paths.cafile, paths.capath
    import certifi

    return certifi.where(), paths.capath


def certificate_remedy() -> str:
    """What to do about a certificate that cannot be verified."""
    file = os.environ.get("SSL_CERT_FILE")
    folder = os.environ.get("SSL_CERT_DIR")
    if file and not os.path.isfile(file):
        return f"SSL_CERT_FILE is {file!r}, which is not a file. Correct it, or unset it."
    if folder and not os.path.isdir(folder):
        return f"SSL_CERT_DIR is {folder!r}, which is not a folder. Correct it, or unset it."
    if file:
        return f"SSL_CERT_FILE is {file!r}. Check that it holds the server's certificate authority, in PEM form."
    return "To trust a private certificate authority, name its file in SSL_CERT_FILE."


def _variable(name: str) -> str:
    return (os.environ.get(name) or os.environ.get(name.upper(), "")).strip()
