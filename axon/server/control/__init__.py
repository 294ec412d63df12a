"""The control API, under `/_axon`. The first line of a handler's docstring is its summary in the OpenAPI document."""

from axon.server.control import (
    approvals,
    attachments,
    catalog,
    evals,
    events,
    overview,
    questions,
    run_list,
    runs,
    threads,
    waits,
)

ENDPOINTS = [
    *threads.ENDPOINTS,
    *attachments.ENDPOINTS,
    *runs.ENDPOINTS,
    *run_list.ENDPOINTS,
    *overview.ENDPOINTS,
    *approvals.ENDPOINTS,
    *questions.ENDPOINTS,
    *waits.ENDPOINTS,
    *events.ENDPOINTS,
    *evals.ENDPOINTS,
    *catalog.ENDPOINTS,
]
