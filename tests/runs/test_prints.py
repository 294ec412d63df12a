"""What a script prints, and the result that holds it."""

import copy
import dataclasses


async def test_redirect_stdout_can_silence_be_reused_and_be_subclassed(project):
    project.script("""
        import contextlib, io

        class Capture(contextlib.redirect_stdout):
            pass

        with contextlib.redirect_stdout(None):
            print("silenced")
        capture = Capture(captured := io.StringIO())
        for word in ("one", "two"):
            with capture:
                print(word)
        print(captured.getvalue().split())
    """)
    assert (await project.run()).stdout == "['one', 'two']\n"


async def test_a_copy_of_a_result_keeps_its_entries_and_one_made_anew_has_none(project):
    project.script("print('hello')")
    result = await project.run()
    assert copy.copy(result).stdout == "hello\n"
    assert dataclasses.replace(result, text="changed").entries == []
