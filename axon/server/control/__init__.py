"""The control API, under `/_axon`. The first line of a handler's docstring is its summary in the OpenAPI document."""

from axon.server.control import approvals, attachments, catalog, evals, events, questions, runs, threads

ENDPOINTS = [
    *threads.ENDPOINTS,
    *attachments.ENDPOINTS,
    *runs.ENDPOINTS,
    *approvals.ENDPOINTS,
    *questions.ENDPOINTS,
    *events.ENDPOINTS,
    *evals.ENDPOINTS,
    *catalog.ENDPOINTS,
]
