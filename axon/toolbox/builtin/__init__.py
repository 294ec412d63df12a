"""The built-in tools. Each module is imported only when one of its tools is needed."""

MODULES = {
    **dict.fromkeys(("read_file", "write_file", "edit_file", "patch_file"), "files"),
    **dict.fromkeys(("list_files", "search_files"), "search"),
    **dict.fromkeys(("shell", "run_python"), "shell"),
    **dict.fromkeys(("url_fetch", "web_search"), "web"),
}
AXE_NAMES = {"run_command": "shell", "list_directory": "list_files"}
