"""Files that a script leaves open, in a process that goes on after the script has ended."""

import sys

import axon


async def test_what_a_script_wrote_is_saved_when_it_ends(project):
    project.script("""
        import csv
        file = open("rows.txt", "w")
        rows = csv.writer(file)
        def add():
            rows.writerow([1])
        add()
    """)
    async with project.open():
        await axon.scripts.request("main")
        assert (project.root / "rows.txt").read_text() == "1\n"
        sys.modules["src.scripts.main-run"].file.close()  # Otherwise Python warns of it in a later test.
