"""The web tools. The address guard is tested as a pure function, and on loopback."""

import pytest

import axon
from axon.core.settings import Network, Policy
from axon.policy import network
from axon.policy.rules import Layer
from tests.support.provider import call

OPEN_LOOPBACK = 'policy.network.private = ["127.0.0.1"]'


async def test_loopback_is_refused_by_default_however_it_is_spelt(project, site):
    async with project.open():
        for host in ("127.0.0.1", "localhost", "127.1", "2130706433", "0x7f.1", "[::ffff:127.0.0.1]", "a@127.0.0.1"):
            with pytest.raises(axon.PolicyDenied, match="address guard"):
                await axon.tools.builtin.url_fetch(f"http://{host}:{site.server_port}/page")
    assert site.seen == []


async def test_a_page_becomes_markdown(project, site):
    project.settings(OPEN_LOOPBACK)
    async with project.open():
        fetch = axon.tools.builtin.url_fetch
        assert await fetch(f"{site.url}/hop") == f"# Blå\n\nSee [more]({site.url}/more).\n"
        assert await fetch(f"{site.url}/form") == "# Привет\n"


@pytest.mark.parametrize(
    ("path", "text"),
    [
        ("powers", "$19<sup>99</sup> H<sub>2</sub>O `10<sup>4</sup>`\n"),
        ("quotes", "“café” €5"),
        ("export", "å,b\n1,2"),
    ],
)
async def test_a_page_says_what_it_says_in_a_browser(project, site, path, text):
    project.settings(OPEN_LOOPBACK)
    async with project.open():
        assert await axon.tools.builtin.url_fetch(f"{site.url}/{path}") == text


async def test_only_a_model_gets_a_long_page_in_pieces(project, site, model):
    project.settings(f'tools = ["url_fetch"]\n{OPEN_LOOPBACK}')
    model.replies(call("url_fetch", url=f"{site.url}/long"), "Done.")
    async with project.open():
        fetch = axon.tools.builtin.url_fetch
        assert len(await fetch(f"{site.url}/long")) == 40_003
        await axon.request("Go")
        assert model.said("tool")[0].endswith("3 more characters. Go on with offset=40000 ...]")
        assert await fetch(f"{site.url}/long", offset=40_000) == "end"


async def test_what_cannot_be_fetched_is_refused_clearly(project, site):
    project.settings(OPEN_LOOPBACK)
    async with project.open():
        fetch = axon.tools.builtin.url_fetch
        for path, said in (
            ("png", "not text"),
            ("binary", "not text"),
            ("none", "HTTP 404"),
            ("loop", "more than 10"),
            ("away", "localhost is not"),
            ("file", "only http"),
        ):
            with pytest.raises(axon.AxonError, match=said):
                await fetch(f"{site.url}/{path}")


async def test_a_redirect_is_held_to_the_allow_list(project, site):
    project.settings('policy.network = { private = ["127.0.0.1", "localhost"], allow = ["127.0.0.1"] }')
    async with project.open():
        with pytest.raises(axon.PolicyDenied, match=r"localhost is not in network\.allow"):
            await axon.tools.builtin.url_fetch(f"{site.url}/away")
    assert site.seen == ["/away"]


async def test_a_host_in_percent_escapes_is_held_to_the_deny_list(project, site):
    project.settings('policy.network = { private = ["localhost"], deny = ["localhost"] }')
    async with project.open():
        with pytest.raises(axon.PolicyDenied, match=r"network\.deny"):
            await axon.tools.builtin.url_fetch(f"http://%6cocalhost:{site.server_port}/page")
    assert site.seen == []


async def test_a_connection_that_the_model_has_open_does_not_pass_the_guard(project, model):
    model.url = model.url.replace("127.0.0.1", "localhost")
    project.settings()
    model.replies("ok")
    async with project.open():
        await axon.request("Go")
        with pytest.raises(axon.PolicyDenied, match="address guard"):
            await axon.tools.builtin.url_fetch(model.url)


async def test_a_fetch_uses_no_proxy(project, site, monkeypatch):
    project.settings('policy.network.private = ["127.0.0.1", "127.0.0.2"]')
    monkeypatch.setenv("http_proxy", site.url)
    monkeypatch.setenv("no_proxy", "a.example")
    async with project.open():
        with pytest.raises(axon.ToolError, match="no reply"):
            await axon.tools.builtin.url_fetch(f"http://127.0.0.2:{site.server_port}/page")
    assert site.seen == []


async def test_an_address_may_have_spaces_and_any_letters(project, site):
    project.settings(OPEN_LOOPBACK)
    async with project.open():
        assert await axon.tools.builtin.url_fetch(f"{site.url}/blå bær") == "blå"


async def test_a_page_is_cut_at_its_decompressed_size(project, site):
    project.settings(OPEN_LOOPBACK)
    async with project.open():
        end = await axon.tools.builtin.url_fetch(f"{site.url}/bomb", offset=(5 << 20) - 200)
    assert end == "a" * 200 + "\n[... cut: only the first 5 MiB are read ...]"


async def test_a_search_needs_a_key_and_sends_it(project, site, monkeypatch):
    project.settings(OPEN_LOOPBACK)
    monkeypatch.setenv("TAVILY_BASE_URL", site.url)
    async with project.open():
        with pytest.raises(axon.ToolError, match="TAVILY_API_KEY"):
            await axon.tools.builtin.web_search("bees")
        monkeypatch.setenv("TAVILY_API_KEY", "tvly-key")
        (hit,) = await axon.tools.builtin.web_search("bees")
    assert (hit.title, site.posted) == ("T", ("Bearer tvly-key", {"query": "bees", "max_results": 5}))


def test_which_addresses_are_public():
    private = "10.0.0.1 172.16.0.1 192.168.0.1 169.254.1.1 100.64.0.1 0.0.0.0 224.0.0.1 ::1 :: fe80::1 fd00::1 fec0::1"
    carried = "::ffff:10.0.0.1 64:ff9b::a00:1 2002:a00:1:: ::10.0.0.1 010.0.0.1"
    assert [text for text in f"{private} {carried}".split() if network.is_public(text)] == []
    assert all(map(network.is_public, ["93.184.216.34", "2606:4700::1", "::ffff:93.184.216.34"]))


@pytest.mark.parametrize(
    ("url", "passes"),
    [
        ("https://API.Example.com./x", True),
        ("https://a.docs.example.com", True),
        ("https://bücher.example", True),
        ("https://bad.docs.example.com", False),
        ("https://api.example.com.evil.example", False),
        ("https://api.example.com@evil.example", False),
        ("ftp://api.example.com", False),
        ("api.example.com", False),
    ],
)
def test_host_rules(url, passes):
    rules = Network(allow=("api.example.com", "*.docs.example.com", "bücher.example"), deny=("bad.*",))
    assert (network.judge([Layer("axon.toml", Policy(network=rules))], url) is None) == passes


def test_an_inner_layer_cannot_open_a_private_address():
    inner = Layer("the request's policy", Policy(network=Network(private=("127.0.0.1",))))
    assert network.judge([Layer("axon.toml", Policy()), inner], "http://127.0.0.1/").layer == network.GUARD
