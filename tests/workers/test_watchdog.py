"""A server names the code that blocks its event loop."""

import re

from tests.support.server import route


def test_a_server_names_the_line_that_blocks_it_and_no_other(project):
    project.tool("""
        import asyncio, time

        async def sleeps():
            time.sleep(1.6)

        def in_thread():
            time.sleep(1.4)

        async def yields_often():
            for _ in range(14):
                time.sleep(0.1)
                await asyncio.sleep(0)
    """)
    polite = "await asyncio.gather(axon.tools.kit.in_thread(), axon.tools.kit.yields_often())"
    route(project, "polite", polite, head="import asyncio")
    route(project, "rude", "await axon.tools.kit.sleeps()")
    server = project.serve()

    server.post("/api/polite").raise_for_status()
    server.post("/api/rude").raise_for_status()

    assert re.findall(r"axon: (\S+) has blocked the event loop", server.said) == ["src/tools/kit.py:4"]


def test_it_names_code_that_holds_the_gil(project):
    project.tool("""
        import re, time

        async def backtracks():
            length = 18
            while True:
                began = time.process_time()
                re.fullmatch("(a+)+b", "a" * length)
                if time.process_time() - began > 0.7:
                    return
                length += 1
    """)
    route(project, "go", "await axon.tools.kit.backtracks()")
    server = project.serve()
    server.post("/api/go").raise_for_status()
    assert "src/tools/kit.py:7 has blocked the event loop" in server.said
