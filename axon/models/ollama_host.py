"""Reads `OLLAMA_HOST`, which Ollama takes in more forms than a URL."""

from ipaddress import ip_address

OLLAMA_PORT = 11434


def url_of_host(value: str) -> str:
    """The URL for a value such as `box`, `:8080`, `0.0.0.0`, `::1` or `https://box/ollama`.

    With a scheme, the default port is the scheme's own. The caller checks the result.
    """
    scheme, has_scheme, rest = value.strip().strip("\"'").strip().rpartition("://")
    authority, slash, path = rest.partition("/")
    host, port = _split_port(authority)
    if not has_scheme:
        scheme = "https" if authority == "ollama.com" else "http"
        if scheme == "http":
            port = port or str(OLLAMA_PORT)
    address = f"{_reachable(host)}:{port}" if port else _reachable(host)
    return f"{scheme}://{address}{slash}{path}"


def _split_port(authority: str) -> tuple[str, str]:
    host, has_port, port = authority.rpartition(":")
    is_bare_ipv6 = ":" in host and not host.endswith("]")
    return (host, port) if has_port and not is_bare_ipv6 else (authority, "")


def _reachable(host: str) -> str:
    """A host as a URL has it. The variable also says where the server listens, so "everywhere" means this machine."""
    try:
        address = ip_address(host.strip("[]") or "0.0.0.0")
    except ValueError:
        return host
    if address.version == 4:
        return "127.0.0.1" if address.is_unspecified else str(address)
    return "[::1]" if address.is_unspecified else f"[{address}]"
