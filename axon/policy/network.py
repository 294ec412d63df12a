"""The `network` rules, and the guard that keeps a model's requests off private addresses."""

from collections.abc import Sequence
from fnmatch import fnmatchcase
from ipaddress import IPv4Address, IPv6Address, ip_address, ip_network

from axon.policy.rules import Layer, PolicyVerdict

GUARD = "the address guard"
_NAT64 = ip_network("64:ff9b::/96")


def judge(layers: Sequence[Layer], url: str) -> PolicyVerdict | None:
    """The reason for refusing to fetch `url`, or None. A host's name is not looked up here: see `guard`."""
    from yarl import URL

    try:
        parsed = URL(url)
        host = (parsed.raw_host or "").rstrip(".")
    except ValueError:
        host = ""
    if not host or parsed.scheme not in ("http", "https"):
        return PolicyVerdict("deny", GUARD, "only http:// and https:// addresses are fetched")
    names = {host, (parsed.host or "").rstrip(".")}  # A rule may spell an international name in either way.
    for name, policy in layers:
        rules = policy.network
        if rule := next((rule for rule in rules.deny if _matches_any(names, [rule])), None):
            return PolicyVerdict("deny", name, f"network.deny {rule!r}")
        if rules.allow is not None and not _matches_any(names, rules.allow):
            return PolicyVerdict("deny", name, f"{host} is not in network.allow {list(rules.allow)}")
    # A client connects to a numeric host without asking its resolver, which is where names are checked.
    is_numeric = ":" in host or host.replace(".", "").isdigit()
    return guard(layers, host, host) if is_numeric else None


def guard(layers: Sequence[Layer], host: str, address: str) -> PolicyVerdict | None:
    """Refuses a private `address` of `host`. Only the outermost layer can open one, and only by naming the host."""
    opened = [name.lower() for name in layers[0].policy.network.private]
    if is_public(address) or host.rstrip(".").lower() in opened:
        return None
    return PolicyVerdict("deny", GUARD, f"{host} is not a public address. To allow it, list it in network.private")


def is_public(text: str) -> bool:
    """Whether `text` is an address on the public internet. An IPv4 address inside an IPv6 one is judged as itself."""
    try:
        address = ip_address(text)
    except ValueError:
        return False
    if isinstance(address, IPv6Address):
        if embedded := address.ipv4_mapped or address.sixtofour:
            address = embedded
        elif address in _NAT64:
            address = IPv4Address(int(address) & 0xFFFF_FFFF)
        elif address.is_site_local:
            return False
    return address.is_global and not address.is_multicast and not address.is_reserved


def _matches_any(names: set[str], rules: Sequence[str]) -> bool:
    return any(fnmatchcase(name, rule.lower().rstrip(".")) for rule in rules for name in names)
