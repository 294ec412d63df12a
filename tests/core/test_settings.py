"""axon.toml and .env, as people write them."""

import os

import pytest

import axon


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ('# A note\nmodell = "mock"', "axon.toml:2: unknown key 'modell'. Did you mean 'model'"),
        ("[policy]\nask = []\n[retry]\nmax_retrys = 1", "axon.toml:4: unknown key 'retry.max_retrys'. Did you mean"),
        ('[policy]\nmodel = "mock"', "axon.toml:2: .* move it above the first"),
        (
            '[providers.a]\napi = "chat"\n[providers.b]\napi = "chats"',
            "axon.toml:4: providers.b.api .* Did you mean 'chat'",
        ),
        ('tools = "add"', r'axon.toml:1: tools cannot be .* Write a list: \["add"\]'),
        ('max_turns = "3"', "Write a number, with no quotes"),
        ('stream = "yes"', "Write true or false, with no quotes"),
        ("max_turns = 0", "max_turns cannot be 0"),
        ("policy = 1", "policy must be a table"),
        ("\nmodel = mock", 'axon.toml:2: not valid TOML.*"straight quotes"'),
        ("model = \u201cmock\u201d", "U\\+201C"),
        ('model = "a"\nmodel = "b"', "axon.toml:2: .* once"),
        ('model = "local/C:\\models"', "single quotes"),
        ("tools = " + "[" * 5000, "nest too deeply"),
        ("", "No model is set"),
    ],
)
async def test_bad_settings_name_the_line_and_the_remedy(project, text, said):
    project.write("axon.toml", text.encode())
    with pytest.raises(axon.ConfigError, match=said):
        await project.request()


async def test_files_saved_on_windows_read_the_same(project):
    project.write("axon.toml", '\ufeffmodel = "mock"\r\n'.encode())
    project.write(".env", '\ufeffAXON_A=1\r\n\r\n# note\r\nexport AXON_B = "två ord"\r\n'.encode())
    async with project.open():
        assert os.environ["AXON_A"] == "1"
        assert os.environ["AXON_B"] == "två ord"
        assert (await axon.request("Hi")).text == "Hi"


@pytest.mark.parametrize("line", ['KEY="sk-unclosed', "KEY: sk-colon", "sk-alone"])
async def test_a_bad_env_line_is_named_and_not_shown(project, line):
    project.write(".env", f"A=1\n\n{line}\n")
    with pytest.raises(axon.ConfigError, match=r"\.env:3: ") as caught:
        await project.request()
    assert "sk-" not in str(caught.value)
