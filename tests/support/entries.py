"""Picking entries apart."""


def kinds(entries):
    return [entry["type"] for entry in entries]


def texts(entries, kind="axon:agent:message"):
    return [entry["payload"]["content"] for entry in entries if entry["type"] == kind]


def payloads(entries, kind):
    return [entry.payload for entry in entries if entry.type == kind]
