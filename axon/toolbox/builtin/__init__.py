"""The built-in tools. Each module is imported only when one of its tools is needed.

A module may define `ASSESSORS` and `PREVIEWS`, which hold its tools' `assess` and `preview` functions by name.
"""

# The module that defines each tool.
MODULES = {
    "read_file": "files",
    "write_file": "files",
    "edit_file": "files",
    "patch_file": "files",
    "list_files": "search",
    "search_files": "search",
    "shell": "shell",
    "run_python": "shell",
    "url_fetch": "web",
    "web_search": "web",
}
# What Axe calls two of them.
AXE_NAMES = {"run_command": "shell", "list_directory": "list_files"}
